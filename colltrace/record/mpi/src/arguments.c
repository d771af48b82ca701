#include "arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_SPLITS = 4096, CAPITAL = 'A' - 'a' };

void refuse(Refusal *refusal, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!*refusal->message)
        vsnprintf(refusal->message, sizeof refusal->message, format, arguments);
    va_end(arguments);
}

static int64_t bytes_of(int64_t count, word handle, Datatype *type, Refusal *refusal) {
    int64_t bytes;
    if (count < 0)
        refuse(refusal, "the count is %ld", count);
    if (count <= 0)
        return count ? UNKNOWN : 0;
    if (handle == abi.null_type)
        refuse(refusal, "the datatype is MPI_DATATYPE_NULL");
    else if (!handle)
        refuse(refusal, "the datatype is zero, and was never created");
    *type = datatype_of(handle);
    bool known = type->size != UNKNOWN && !__builtin_mul_overflow(count, type->size, &bytes);
    return known ? bytes : UNKNOWN;
}

static Side uneven_side(const Call *call, int shift, int blocks, Datatype *type, Refusal *refusal) {
    word types = ARGUMENT(call, 'w' + shift);
    if (blocks && (!ARGUMENT(call, 'v' + shift) || (HAS(call, 'w' + shift) && !types))) {
        refuse(refusal, "an array of counts or datatypes is NULL");
        return (Side){UNKNOWN};
    }
    Side side = {.splits = blocks <= MAX_SPLITS ? calloc(2 * blocks + 1, sizeof(int64_t)) : NULL};
    if (types && side.splits)
        side.dtypes = (const char **)(side.splits + blocks);
    for (int at = 0; at < blocks; at++) {
        word handle = types ? handle_at(types + at * abi.handle_size) : HANDLE(call, 't' + shift);
        int64_t bytes = bytes_of(count_at(call, 'v' + shift, at), handle, type, refusal);
        if (bytes == UNKNOWN || __builtin_add_overflow(side.bytes, bytes, &side.bytes)) {
            free(side.splits);
            return (Side){UNKNOWN};
        }
        if (side.splits)
            side.splits[at] = bytes;
        if (side.dtypes && bytes)
            side.dtypes[at] = type->name;
    }
    if (types)
        *type = (Datatype){0}; /* each pair of ranks may have its own */
    return side;
}

Side side_of(const Call *call, bool receiving, int blocks, Refusal *refusal) {
    int shift = receiving ? CAPITAL : 0;
    Datatype type = {0};
    Side side = {UNKNOWN};
    if (blocks == IGNORED)
        return side;
    if (HAS(call, 'v' + shift)) {
        side = uneven_side(call, shift, blocks, &type, refusal);
    } else {
        word handle = HANDLE(call, 't' + shift);
        int64_t block = bytes_of(count_in(call, 'c' + shift), handle, &type, refusal);
        if (block == UNKNOWN || __builtin_mul_overflow(block, blocks, &side.bytes))
            side.bytes = UNKNOWN;
    }
    /* NULL is also MPI_BOTTOM, from which only a derived type can reach any data. */
    bool must_have_buffer = side.bytes > 0 && type.predefined && call->api->op != REDUCE;
    if (must_have_buffer && !ARGUMENT(call, 'b' + shift))
        refuse(refusal, "the %s buffer is NULL", receiving ? "receive" : "send");
    side.dtype = side.bytes > 0 ? type.name : NULL;
    return side;
}

static Side own_share(const Side *whole, const Shape *shape, bool uneven) {
    int64_t bytes = whole->bytes == UNKNOWN || uneven ? UNKNOWN : whole->bytes / shape->size;
    if (whole->splits)
        bytes = whole->splits[shape->rank];
    return (Side){bytes, bytes > 0 ? whole->dtype : NULL};
}

/* Splits are stored only where they count the communicator's members. */
static void drop_splits(Signature *signature) {
    signature_free(signature);
    signature->in.splits = signature->out.splits = NULL;
    signature->in.dtypes = signature->out.dtypes = NULL;
}

static void fill_in_own_share(const Call *call, Signature *s, Refusal *refusal) {
    const Shape *shape = &s->comm->shape;
    if (s->op == REDUCE_SCATTER || (s->in_place && s->op == SCATTER))
        s->out = own_share(&s->in, shape, s->uneven);
    else if (s->in_place && (s->op == GATHER || s->op == ALL_GATHER))
        s->in = own_share(&s->out, shape, s->uneven);
    else if (s->in_place && s->op == ALL_TO_ALL)
        s->in = side_of(call, true, peer_count(shape), refusal);
}

static int root_of(const Call *call, const Comm *comm, Refusal *refusal) {
    int root = INT(call, 'r'), peers = peer_count(&comm->shape);
    if (comm->shape.remote_size && (root == abi.root || root == abi.proc_null))
        return root == abi.root ? world->shape.rank : NONE;
    if (0 <= root && root < peers)
        return world_rank(comm, root);
    refuse(refusal, "the root is %d, but the communicator has ranks 0 to %d", root, peers - 1);
    return NONE;
}

void describe_collective(const Call *call, Signature *s, Refusal *refusal) {
    if (!s->comm)
        return;
    const Shape *shape = &s->comm->shape;
    Blocks blocks = blocks_of(call, shape);
    bool among_neighbors = s->op == NEIGHBOR_GATHER || s->op == NEIGHBOR_ALL_TO_ALL;
    s->uneven = HAS(call, 'v') || HAS(call, 'V') || among_neighbors;
    s->in_place = is_in_place(call);
    if (HAS(call, 'r'))
        s->root = root_of(call, s->comm, refusal);
    if (HAS(call, 'o') && blocks.sent != IGNORED) {
        if (HANDLE(call, 'o') == abi.null_op)
            refuse(refusal, "the operation is MPI_OP_NULL");
        else if (!HANDLE(call, 'o'))
            refuse(refusal, "the operation is zero, and was never created");
        else
            s->reduce_op = abi_op_name(HANDLE(call, 'o'));
    }
    s->in = side_of(call, false, blocks.sent, refusal);
    s->out = side_of(call, true, blocks.received, refusal);
    if (!shape->remote_size)
        fill_in_own_share(call, s, refusal);
    if (shape->remote_size || among_neighbors)
        drop_splits(s);
}
