#include "calls.h"

#include "error_codes.h"
#include "process.h"
#include "receives.h"
#include "recorders.h"
#include "repeats.h"
#include "sites.h"

word next_call;

bool find_comm(const Call *call, Comm **comm, Refusal *refusal) {
    word handle = HANDLE(call, 'm');
    *refusal->message = 0;
    *comm = comm_use(comm_find(handle));
    if (finalized)
        refuse(refusal, "it was called after MPI_Finalize");
    else if (handle == abi.null_comm)
        refuse(refusal, "the communicator is MPI_COMM_NULL");
    else if (!handle)
        refuse(refusal, "the communicator is zero, and was never created");
    else if (call->api->flags & IMMEDIATE && !ARGUMENT(call, 'q'))
        refuse(refusal, "the address of the request is NULL");
    else if (!*comm)
        process_add_limit("calls on unknown communicators were not recorded: those that were "
                          "freed, or come from spawning, connecting or a session");
    return *comm || *refusal->message;
}

/* How many calls of its lane came before, plus one; NULL for a call that has no seq. */
static word *counter_of(const Signature *signature) {
    Comm *comm = signature->comm;
    if (!comm || signature->op > RECV)
        return NULL;
    if (signature->op < SEND) {
        word *counter = signature->op <= SPLIT_GROUP ? &comm->collectives : &comm->creations;
        *counter += !*counter;
        return counter;
    }
    word key = 2 * (word)signature->peer + (signature->op == RECV);
    if (signature->peer < 0)
        return NULL;
    if (!table_get(&comm->messages, key)) {
        forget_repeats();
        if (!table_put(&comm->messages, key, 1))
            return NULL;
    }
    return &table_cell(&comm->messages, key)->value;
}

static Issued issue_as(uint32_t ref, word *counter, word time_ns) {
    Issued issued = {next_call++, counter ? (*counter)++ : 0};
    write_event(CALL, journal.last_call_ns = time_ns, issued.call, issued.seq, ref, 0);
    return issued;
}

/* `call` is NULL for one that is not to be repeated. */
Issued issue(const Call *call, const Signature *signature, word time_ns) {
    uint32_t ref = signature_define(signature);
    word *counter = counter_of(signature);
    if (call && counter && signature->tag != ANY)
        remember_repeat(call, signature->stack,
                        (Repeat){counter, signature->comm, ref, signature->peer});
    Issued issued = issue_as(ref, counter, time_ns);
    issued.wildcard = signature->peer == ANY || signature->tag == ANY;
    return issued;
}

static void write_error(word call, word time_ns, const char *message, bool truncated) {
    Text text = {0};
    begin_record(&text, "error");
    field_number(&text, "time_ns", time_ns);
    field_number(&text, "call", call);
    field_string(&text, "message", message);
    field_flag(&text, "truncated", truncated);
    write_record(&text);
}

static void write_failed(word call, int how, const char *message) {
    word time_ns = now_ns();
    write_event(FAILED, time_ns, call, 0, 0, how);
    write_error(call, time_ns, message, false);
}

static void write_failure(Issued issued, const Signature *refused, const char *message) {
    word *counter = refused ? counter_of(refused) : NULL;
    if (counter && *counter == issued.seq + 1)
        --*counter;
    if (!issued.refused)
        write_failed(issued.call, refused ? REFUSED : BROKEN, message);
}

void refuse_early(Call *call, const char *message) {
    for (Issued *issued = call->issued - call->issued->is_second; issued <= call->issued; issued++) {
        write_failed(issued->call, REFUSED, message);
        issued->refused = true;
    }
}

void issue_refused(const Signature *signature, const Refusal *refusal) {
    write_failure(issue(NULL, signature, now_ns()), signature, refusal->message);
}

void complete(Issued issued, const Comm *comm, const int *status, word time_ns) {
    int source = issued.wildcard && status ? status[abi.source_at] : -1;
    if (0 <= source && source < peer_count(&comm->shape))
        write_event(DONE, time_ns, issued.call, world_rank(comm, source) + 1,
                    status[abi.source_at + 1], 0);
    else
        write_event(DONE, time_ns, issued.call, 0, 0, 0);
}

SELDOM static Fault ask_about(int code, char message[MAX_ERROR_LENGTH]) {
    unlock();
    Fault fault = fault_of(code);
    explain_error(code, message);
    lock();
    return fault;
}

SELDOM void fail_call(Issued issued, const Signature *signature, int code) {
    char message[MAX_ERROR_LENGTH];
    bool is_invalid = ask_about(code, message) == INVALID;
    if (!is_invalid && signature && signature->api && signature->api->flags & MAY_FAIL)
        return write_event(DONE, now_ns(), issued.call, 0, 0, 0);
    write_failure(issued, is_invalid ? signature : NULL, message);
}

SELDOM bool complete_truncated(Issued issued, const Comm *comm, const int *status, int code) {
    char message[MAX_ERROR_LENGTH];
    if (ask_about(code, message) != TRUNCATED)
        return false;
    word time_ns = now_ns();
    complete(issued, comm, status, time_ns);
    write_error(issued.call, time_ns, message, true);
    return true;
}

SELDOM static void end_with_error(const Call *call, const Issued *issued,
                                  const Signature *signatures, int count, int code) {
    int last = count - 1;
    const int *status = (const int *)ARGUMENT(call, 's');
    if (signatures[last].op == RECV &&
        complete_truncated(issued[last], signatures->comm, status, code)) {
        if (last)
            complete(*issued, signatures->comm, NULL, now_ns());
        return;
    }
    for (int at = 0; at < count; at++)
        fail_call(issued[at], &signatures[at], code);
}

static int pass_issued(Call *call, const Comm *comm, Issued *last) {
    if (pending_receives && !(call->api->flags & IMMEDIATE))
        check_blocking_receive(call, comm, last->call);
    call->issued = last;
    return pass(call);
}

int perform(Call *call, const Signature *signatures, int count, const Refusal *refusal) {
    if (*refusal->message) {
        issue_refused(&signatures[count - 1], refusal);
        return pass_unrecorded(call);
    }
    Issued issued[2];
    int own_status[MAX_STATUS_INTS];
    word time_ns = now_ns();
    for (int at = 0; at < count; at++)
        issued[at] = issue(call, &signatures[at], time_ns);
    issued[count - 1].is_second = count > 1;
    if (issued[count - 1].wildcard && HAS(call, 's') && ARGUMENT(call, 's') == abi.ignored_status)
        ARGUMENT(call, 's') = AT(own_status);
    int result = pass_issued(call, signatures->comm, &issued[count - 1]);
    if (result != SUCCESS) {
        end_with_error(call, issued, signatures, count, result);
    } else if (signatures->immediate) {
        request_issued(call, issued, count, signatures->comm, time_ns);
    } else {
        time_ns = now_ns();
        for (int at = 0; at < count; at++)
            complete(issued[at], signatures->comm, (const int *)ARGUMENT(call, 's'), time_ns);
    }
    return result;
}

bool perform_repeat(Call *call, int *result) {
    const Repeat *found = find_repeat(call, stack_of(call));
    if (!found)
        return false;
    Repeat known = *found; /* another thread may take its place during the call */
    word time_ns = now_ns();
    Issued issued = issue_as(known.ref, known.counter, time_ns);
    comm_use(known.comm);
    *result = pass_issued(call, known.comm, &issued);
    if (*result != SUCCESS)
        end_with_error(call, &issued,
                       &(Signature){.comm = known.comm, .op = call->api->op, .peer = known.peer}, 1,
                       *result);
    else if (call->api->flags & IMMEDIATE)
        request_issued(call, &issued, 1, known.comm, time_ns);
    else
        write_event(DONE, now_ns(), issued.call, 0, 0, 0);
    comm_release(known.comm);
    return true;
}
