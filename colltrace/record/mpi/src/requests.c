#include "requests.h"

#include <stdlib.h>

#include "config.h"
#include "forward.h"
#include "journal.h"
#include "recorders.h"
#include "sites.h"
#include "watched.h"

enum { MAX_LIVE = 1 << 18, MAX_REPORTS = 1000, GRAVES = 1 << 12 };

/* What a handle last named. */
typedef struct {
    word handle, call; /* call + 1, or 0 */
    bool freed;
} Grave;

static Table by_handle, by_variable;
static Grave graves[GRAVES];
static Request *spare;
static size_t live;
static bool lost_track;

static word variable_key(word handle, word address) { return mix(mix(0, handle), address); }

static Grave *grave_of(word handle) { return &graves[mix(0, handle) % GRAVES]; }

Request *request_named(word handle) { return table_find(&by_handle, handle); }

static Request *add_request(const Call *call) {
    word address = ARGUMENT(call, 'q'), handle = handle_at(address);
    if (handle == abi.null_request)
        return NULL;
    Request *request = spare ? spare : live < MAX_LIVE ? calloc(1, sizeof *request) : NULL;
    Request *oldest = request_named(handle);
    if (!request || !(oldest || table_put(&by_handle, handle, (word)request))) {
        lost_track = true;
        return NULL;
    }
    spare = request->next;
    live++;
    *request = (Request){.handle = handle, .address = address};
    request->next = oldest ? oldest : request;
    request->previous = oldest ? oldest->previous : request;
    request->next->previous = request->previous->next = request;
    if (oldest) { /* a handle that is not shared needs no telling apart */
        table_put(&by_variable, variable_key(handle, address), (word)request);
        receive_end(&oldest->receive);
    }
    return request;
}

static void remove_request(Request *request) {
    word key = variable_key(request->handle, request->address);
    if (by_variable.count && table_find(&by_variable, key) == request)
        table_remove(&by_variable, key);
    if (request->next == request)
        table_remove(&by_handle, request->handle);
    else if (request_named(request->handle) == request)
        table_put(&by_handle, request->handle, (word)request->next);
    request->next->previous = request->previous;
    request->previous->next = request->next;
    if (request->prepared)
        signature_free(request->prepared);
    free(request->prepared);
    comm_release(request->comm);
    footprint_release(request->receive.bytes.part);
    footprint_release(request->send.bytes.part);
    request->next = spare;
    spare = request;
    live--;
}

/* mpi4py and Open MPI's Fortran pass a temporary, whose address says nothing of the program. */
static word variable_address(const Call *call, word address) {
    bool temporary = call->origin == FROM_MPI4PY || HAS(call, 'h') ||
                     (call->origin == FROM_BINDING && abi.handle_size != sizeof(int));
    return temporary ? 0 : address;
}

void request_begin(const Call *call, Request *request, word address, word time_ns) {
    request->polls = request->polled_ns = 0;
    request->cancelled = request->awaited = false;
    for (int at = 0; at < request->call_count; at++)
        write_event(REQUEST, time_ns, request->calls[at].call, variable_address(call, address),
                    request->handle, 0);
    if (request->next == request) /* else its data has arrived, and any wait may stand for it */
        receive_post(&request->receive, request->calls[request->call_count - 1].call);
}

static void prepare_buffers(Request *draft, const Call *call, const Comm *comm) {
    receive_prepare(&draft->receive, call, comm);
    send_prepare(&draft->send, call, comm);
}

/* The buffers come first, since MPI may give its handle to another thread's request too. */
static Request *add_with_buffers(const Call *call, const Request *draft) {
    Request *request = add_request(call);
    if (!request) {
        footprint_release(draft->receive.bytes.part);
        footprint_release(draft->send.bytes.part);
        return NULL;
    }
    request->receives = call->api->op == RECV;
    request->receive = draft->receive;
    request->send = draft->send;
    return request;
}

void request_issued(const Call *call, const Issued *calls, int count, Comm *comm, word time_ns) {
    Request untracked;
    prepare_buffers(&untracked, call, comm);
    send_begin(&untracked.send);
    Request *request = add_with_buffers(call, &untracked), *kept = request ? request : &untracked;
    for (kept->call_count = 0; kept->call_count < count; kept->call_count++)
        kept->calls[kept->call_count] = calls[kept->call_count];
    if (!request)
        return request_release(&untracked, HANDED_OVER);
    request->comm = comm_use(comm);
    request_begin(call, request, request->address, time_ns);
}

void request_prepared(const Call *call, const Signature *signature) {
    Request draft;
    prepare_buffers(&draft, call, signature->comm);
    Request *request = add_with_buffers(call, &draft);
    if (!request || !(request->prepared = malloc(sizeof *signature)))
        return journal_cut("it has too many requests");
    *request->prepared = *signature;
    request->comm = signature->comm;
    request->persistent = true;
}

void request_release(Request *request, int how) {
    for (int at = 0; at < request->call_count; at++)
        write_event(RELEASE, now_ns(), request->calls[at].call, 0, 0, how);
}

void request_settle(Request *request) {
    request->call_count = 0;
    request->claimed = request->send.watched = false;
    receive_end(&request->receive);
}

void request_retire(Request *request, bool freed) {
    word call = request->call_count ? request->calls[0].call + 1 : 0;
    request_settle(request);
    if (freed || !request->persistent) {
        *grave_of(request->handle) = (Grave){request->handle, call, freed};
        remove_request(request);
    }
}

void request_unrecorded(const Call *call, bool persistent) {
    Request *request = ARGUMENT(call, 'q') ? add_request(call) : NULL;
    if (request)
        request->persistent = persistent;
}

static int pass_with_request(Call *call, bool persistent) {
    int result = pass_watched(call);
    if (result == SUCCESS)
        request_unrecorded(call, persistent);
    return result;
}

int pass_unrecorded(Call *call) { return pass_with_request(call, false); }

int pass_unrecorded_init(Call *call) { return pass_with_request(call, true); }

static void report_bad_request(Call *call, word handle, word address) {
    static word reports, last;
    word key = mix(variable_key(handle, address), call->caller);
    if (lost_track || key == last || reports++ >= MAX_REPORTS)
        return;
    last = key;
    Grave grave = *grave_of(handle);
    if (grave.handle != handle || !handle)
        grave = (Grave){0};
    uint32_t stack = stack_define(stack_of(call));
    Text text = {0};
    begin_record(&text, "bad_request");
    field_number(&text, "time_ns", now_ns());
    field_string(&text, "api", name_of(call->api));
    field_string(&text, "state", !grave.handle ? "unknown" : grave.freed ? "freed" : "completed");
    text_print(&text, ",\"handle\":%lu,\"address\":%lu", handle, variable_address(call, address));
    field_number(&text, "stack", stack);
    if (grave.call)
        field_number(&text, "call", grave.call - 1);
    write_record(&text);
}

/* The newest that was stored at this address, so that an overwritten one is left over. */
static Request *claim_by_variable(word handle, word address) {
    Request *oldest = request_named(handle), *request = oldest;
    if (oldest && oldest->next != oldest &&
        !(request = table_find(&by_variable, variable_key(handle, address))))
        request = oldest->address == address ? oldest : NULL;
    if (!request || request->claimed)
        return NULL;
    request->claimed = true;
    return request;
}

/* A copy of a shared handle may be any of them. They are all complete, so the oldest will do. */
static Request *claim_oldest(Request *oldest) {
    Request *request = oldest;
    while (request->claimed)
        if ((request = request->next) == oldest)
            return NULL;
    table_put(&by_handle, request->handle, (word)request->next);
    request->claimed = true;
    return request;
}

bool claim_requests(Call *call, Claims *claims, bool null_is_valid) {
    claims->array = HAS(call, 'h') ? AT(ARGUMENT(call, 'h')) : ARGUMENT(call, 'q');
    claims->peeks = false;
    int count = claims->count = HAS(call, 'k') ? INT(call, 'k') : 1;
    if (!claims->array || count <= 0 || finalized)
        return false;
    claims->requests =
        count <= (int)LENGTH(claims->few) ? claims->few : malloc(count * sizeof(word));
    if (!claims->requests) {
        journal_cut("out of memory");
        return false;
    }
    for (int at = 0; at < count; at++) {
        word address = claims->array + at * abi.handle_size;
        claims->requests[at] = claim_by_variable(handle_at(address), address);
    }
    for (int at = 0; at < count; at++) {
        word address = claims->array + at * abi.handle_size, handle = handle_at(address);
        if (claims->requests[at] || (null_is_valid && handle == abi.null_request))
            continue;
        if (request_named(handle))
            claims->requests[at] = claim_oldest(request_named(handle));
        else
            report_bad_request(call, handle, address);
    }
    return true;
}

static void check_send(Request *request) {
    word call = request->calls[0].call;
    request->send.watched = false;
    if (send_has_changed(request->send))
        write_event(BUFFER, now_ns(), call, 0, 0, CHANGED);
}

static Request *watched_in_ring(Request *first) {
    for (Request *request = first->next; request != first; request = request->next)
        if (request->send.watched)
            return request;
    return NULL;
}

/* A copy of a shared handle may stand for any of them, whose data the program may then change. */
void check_sent_data(const Call *call, const Claims *claims, int index, bool completed) {
    Request *own = claims->requests[index], *other;
    if (!config.check_sends)
        return;
    if (own->send.watched && completed)
        check_send(own);
    if (own->address == variable_address(call, claims->array + index * abi.handle_size))
        return;
    while ((other = watched_in_ring(own)))
        check_send(other);
}

void unclaim_requests(Claims *claims) {
    for (int at = 0; at < claims->count; at++)
        if (claims->requests[at])
            claims->requests[at]->claimed = false;
    if (claims->requests != claims->few)
        free(claims->requests);
}
