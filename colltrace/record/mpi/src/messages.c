/* Sends, receives and probes. */

#include <stdlib.h>

#include "calls.h"
#include "recorders.h"

/* A message that a probe has matched, and that no receive has taken yet. */
typedef struct {
    Comm *comm;
    int peer, tag;
    bool overtakable; /* others waited beside it, so its receive may be out of order */
} Matched;

static Table matched;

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

static void remember_match(word message, Comm *comm, const int *status) {
    int source = status[abi.source_at];
    bool valid = 0 <= source && source < peer_count(&comm->shape);
    Matched *match = valid ? malloc(sizeof *match) : NULL;
    if (!match)
        return;
    *match = (Matched){comm_use(comm), world_rank(comm, source), status[abi.source_at + 1],
                       matched.count > 0};
    table_put(&matched, message, (word)match);
}

/* A probe that does not block is no call, but the receive of what it matches is. */
int record_probe(Call *call) {
    Comm *comm;
    Refusal refusal;
    int own_status[MAX_STATUS_INTS], result;
    if (INT(call, 'P') == abi.proc_null || !find_comm(call, &comm, &refusal))
        return pass(call);
    if (ARGUMENT(call, 's') == abi.ignored_status)
        ARGUMENT(call, 's') = AT(own_status);
    if (HAS(call, 'f')) {
        result = pass(call);
    } else {
        Signature signature = signature_for(call, comm);
        address(call, &signature, true, &refusal);
        result = perform(call, &signature, 1, &refusal);
    }
    if (result == SUCCESS && comm && HAS(call, 'M') &&
        (!HAS(call, 'f') || *(const int *)ARGUMENT(call, 'f')))
        remember_match(handle_at(ARGUMENT(call, 'M')), comm, (const int *)ARGUMENT(call, 's'));
    comm_release(comm);
    return result;
}

int record_matched_receive(Call *call) {
    word message = ARGUMENT(call, 'M') ? handle_at(ARGUMENT(call, 'M')) : 0;
    Matched *match = table_find(&matched, message);
    if (!match)
        return pass_unrecorded(call);
    table_remove(&matched, message);
    bool in_order = !match->overtakable && !matched.count;
    Refusal refusal = {""};
    Signature signature = signature_for(call, match->comm);
    signature.peer = match->peer;
    signature.tag = match->tag;
    Side side = side_of(call, true, 1, &refusal);
    if (in_order)
        signature.in = side;
    int result = perform(call, &signature, 1, &refusal);
    comm_release(match->comm);
    free(match);
    return result;
}
