/* Sends, receives and probes. */

#include <stdlib.h>

#include "calls.h"
#include "recorders.h"
#include "watched.h"

/* A message that a probe has matched, and that no receive has taken yet. */
typedef struct {
    Comm *comm;
    int peer, tag;
    word probe; /* its index */
    bool raced; /* another thread probed meanwhile, so which of the two came first is not known */
} Matched;

static Table matched;
static word probes_begun, probes_ended; /* of those that claim */

static void address(const Call *call, Signature *s, bool receiving, Refusal *refusal) {
    int peer = INT(call, receiving ? 'P' : 'p'), tag = INT(call, receiving ? 'G' : 'g');
    int peers = s->comm ? peer_count(&s->comm->shape) : 0;
    if (receiving && peer == abi.any_source)
        s->peer = ANY;
    else if (0 <= peer && peer < peers)
        s->peer = world_rank(s->comm, peer);
    else
        refuse(refusal, "the %s is %d, but the communicator has ranks 0 to %d",
               receiving ? "source" : "destination", peer, peers - 1);
    if (receiving && tag == abi.any_tag)
        s->tag = ANY;
    else if (0 <= tag && tag <= tag_limit)
        s->tag = tag;
    else
        refuse(refusal, "the tag is %d, but tags run from 0 to %d", tag, tag_limit);
}

/* How many of the send and the receive are there. MPI_PROC_NULL makes no message. */
static int describe_messages(Call *call, Comm *comm, Signature halves[2], Refusal *refusal) {
    Signature both = signature_for(call, comm);
    int count = 0;
    for (int receiving = 0; receiving <= 1 && !(count && *refusal->message); receiving++) {
        char letter = receiving ? 'P' : 'p';
        if (!HAS(call, letter) || INT(call, letter) == abi.proc_null)
            continue;
        Signature *half = &halves[count++];
        *half = both;
        half->op = receiving ? RECV : SEND;
        address(call, half, receiving, refusal);
        half->in = side_of(call, receiving && HAS(call, 'B'), 1, refusal);
    }
    if (count == 2)
        halves[0].batched = halves[1].batched = true;
    return count;
}

int record_message(Call *call) {
    Comm *comm;
    Refusal refusal;
    Signature halves[2];
    if (!find_comm(call, &comm, &refusal))
        return pass_unrecorded(call);
    int count = describe_messages(call, comm, halves, &refusal);
    int result = count ? perform(call, halves, count, &refusal) : pass_unrecorded(call);
    comm_release(comm);
    return result;
}

int record_message_init(Call *call) {
    Comm *comm;
    Refusal refusal;
    Signature halves[2];
    if (!find_comm(call, &comm, &refusal))
        return pass_unrecorded_init(call);
    int count = describe_messages(call, comm, halves, &refusal), result;
    if (count && *refusal.message)
        issue_refused(halves, &refusal);
    if (!count || *refusal.message) {
        result = pass_unrecorded_init(call);
    } else if ((result = pass(call)) == SUCCESS) {
        comm_use(comm);
        request_prepared(call, halves);
    }
    comm_release(comm);
    return result;
}

static void remember_match(const Call *call, Comm *comm, word probe, bool raced) {
    const int *status = (const int *)ARGUMENT(call, 's');
    int source = status[abi.source_at];
    bool valid = 0 <= source && source < peer_count(&comm->shape);
    Matched *match = valid ? malloc(sizeof *match) : NULL;
    if (!match)
        return;
    *match = (Matched){comm_use(comm), world_rank(comm, source), status[abi.source_at + 1], probe,
                       raced};
    table_put(&matched, handle_at(ARGUMENT(call, 'M')), (word)match);
}

/* A probe that does not block is a call only if it finds a message. */
static int probe(Call *call, Comm *comm, Refusal *refusal, word *index) {
    bool blocks = !HAS(call, 'f');
    int result = blocks ? SUCCESS : pass_watched(call);
    if (!blocks && (result != SUCCESS || !*(const int *)ARGUMENT(call, 'f')))
        return result;
    Signature signature = signature_for(call, comm);
    address(call, &signature, true, refusal);
    *index = next_call;
    if (blocks)
        return perform(call, &signature, 1, refusal);
    word time_ns = now_ns();
    complete(issue(NULL, &signature, time_ns), comm, (const int *)ARGUMENT(call, 's'), time_ns);
    return result;
}

int record_probe(Call *call) {
    Comm *comm;
    Refusal refusal;
    int own_status[MAX_STATUS_INTS];
    if (INT(call, 'P') == abi.proc_null || !find_comm(call, &comm, &refusal))
        return pass_watched(call);
    if (ARGUMENT(call, 's') == abi.ignored_status)
        ARGUMENT(call, 's') = AT(own_status);
    bool claims = HAS(call, 'M');
    word index = 0, ended_before = probes_ended;
    probes_begun += claims;
    int result = probe(call, comm, &refusal, &index);
    probes_ended += claims;
    if (result == SUCCESS && comm && claims && index)
        remember_match(call, comm, index, probes_begun > ended_before + 1);
    comm_release(comm);
    return result;
}

int record_matched_receive(Call *call) {
    word message = ARGUMENT(call, 'M') ? handle_at(ARGUMENT(call, 'M')) : 0;
    Matched *match = table_find(&matched, message);
    if (!match)
        return pass_unrecorded(call);
    table_remove(&matched, message);
    Refusal refusal = {""};
    Signature signature = signature_for(call, match->comm);
    signature.peer = match->peer;
    signature.tag = match->tag;
    Side side = side_of(call, true, 1, &refusal);
    if (!match->raced)
        signature.in = side;
    write_event(CLAIM, now_ns(), match->probe, next_call, 0, 0);
    int result = perform(call, &signature, 1, &refusal);
    comm_release(match->comm);
    free(match);
    return result;
}
