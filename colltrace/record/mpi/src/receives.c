/* The pending receives form a treap, ordered by their first byte. Interleaved buffers all span the
 * same addresses, so a new one is compared only with those that start nearest to it. */

#include "receives.h"

#include "datatypes.h"
#include "journal.h"

enum { MAX_COMPARED = 32 }; /* more than the 26 neighbours of a block in three dimensions */

Receive *pending_receives;

static bool precedes(const Receive *one, const Receive *other) {
    if (one->bytes.low != other->bytes.low)
        return one->bytes.low < other->bytes.low;
    return one->call < other->call;
}

static Receive *measure(Receive *tree) {
    tree->reach = tree->bytes.high;
    if (tree->below && tree->below->reach > tree->reach)
        tree->reach = tree->below->reach;
    if (tree->above && tree->above->reach > tree->reach)
        tree->reach = tree->above->reach;
    return tree;
}

static void split(Receive *tree, const Receive *at, Receive **below, Receive **above) {
    if (!tree) {
        *below = *above = NULL;
    } else if (precedes(tree, at)) {
        split(tree->above, at, &tree->above, above);
        *below = measure(tree);
    } else {
        split(tree->below, at, below, &tree->below);
        *above = measure(tree);
    }
}

static Receive *join(Receive *below, Receive *above) {
    if (!below || !above)
        return below ? below : above;
    if (below->priority > above->priority) {
        below->above = join(below->above, above);
        return measure(below);
    }
    above->below = join(below, above->below);
    return measure(above);
}

static Receive *with(Receive *tree, Receive *receive) {
    if (!tree || receive->priority > tree->priority) {
        split(tree, receive, &receive->below, &receive->above);
        return measure(receive);
    }
    Receive **side = precedes(receive, tree) ? &tree->below : &tree->above;
    *side = with(*side, receive);
    return measure(tree);
}

static Receive *without(Receive *tree, const Receive *receive) {
    if (tree == receive)
        return join(tree->below, tree->above);
    Receive **side = precedes(receive, tree) ? &tree->below : &tree->above;
    *side = without(*side, receive);
    return measure(tree);
}

/* The nearer half of each tree comes first. */
static const Receive *find_overlap(const Receive *tree, const Series *bytes, int *left) {
    if (!tree || !*left || tree->reach <= bytes->low)
        return NULL;
    if (tree->bytes.low >= bytes->high)
        return find_overlap(tree->below, bytes, left);
    bool starts_below = bytes->low < tree->bytes.low;
    const Receive *found = find_overlap(starts_below ? tree->below : tree->above, bytes, left);
    if (found || !*left)
        return found;
    if (tree->bytes.high > bytes->low && (--*left, series_overlap(&tree->bytes, bytes)))
        return tree;
    return find_overlap(starts_below ? tree->above : tree->below, bytes, left);
}

static void check(const Series *bytes, word call) {
    const Receive *other = find_overlap(pending_receives, bytes, &(int){MAX_COMPARED});
    if (other)
        write_event(BUFFER, now_ns(), call, other->call, 0, OVERLAPS);
}

/* How many blocks the call is sure to fill. The v and w forms have no count, and so no bytes. */
static int blocks_filled(const Call *call, const Shape *shape) {
    switch (call->api->op) {
    case RECV:
        return !HAS(call, 'P') || INT(call, 'P') != abi.proc_null;
    case BROADCAST:
        return shape->remote_size ? INT(call, 'r') >= 0 : INT(call, 'r') != shape->rank;
    case REDUCE:
        return INT(call, 'r') == (shape->remote_size ? abi.root : shape->rank);
    case EXSCAN:
        return shape->rank > 0;
    case ALL_REDUCE: case SCAN: case REDUCE_SCATTER:
        return 1;
    case GATHER: case SCATTER: case ALL_GATHER: case ALL_TO_ALL:
        return blocks_of(call, shape).received;
    default:
        return 0;
    }
}

static bool find_bytes(const Call *call, const Comm *comm, Series *bytes) {
    int blocks = comm ? blocks_filled(call, &comm->shape) : 0;
    return blocks > 0 && buffer_of(call, HAS(call, 'B') ? 'B' : 'b', blocks, bytes);
}

void receive_prepare(Receive *receive, const Call *call, const Comm *comm) {
    receive->pending = false;
    if (find_bytes(call, comm, &receive->bytes))
        footprint_use(receive->bytes.part);
    else
        receive->bytes.part = NULL;
}

void receive_post(Receive *receive, word call) {
    if (!receive->bytes.part)
        return;
    check(&receive->bytes, call);
    receive->call = call;
    receive->priority = mix(0, call) >> 32;
    receive->pending = true;
    pending_receives = with(pending_receives, receive);
}

void receive_end(Receive *receive) {
    if (receive->pending)
        pending_receives = without(pending_receives, receive);
    receive->pending = false;
}

SELDOM void check_blocking_receive(const Call *call, const Comm *comm, word index) {
    Series bytes;
    if (find_bytes(call, comm, &bytes))
        check(&bytes, index);
}
