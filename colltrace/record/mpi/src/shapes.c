#include "shapes.h"

static void count_neighbors(word handle, Shape *shape) {
    int topology = UNDEFINED, dimensions, weighted;
    (void)ASK(Topo_test, handle, AT(topology));
    if (topology == abi.cartesian && ASK(Cartdim_get, handle, AT(dimensions)))
        shape->sources = shape->destinations = 2 * dimensions;
    else if (topology == abi.graph &&
             ASK(Graph_neighbors_count, handle, shape->rank, AT(shape->sources)))
        shape->destinations = shape->sources;
    else if (topology == abi.distributed_graph)
        (void)ASK(Dist_graph_neighbors_count, handle, AT(shape->sources), AT(shape->destinations),
                  AT(weighted));
}

bool shape_of(word handle, Shape *shape) {
    int inter;
    *shape = (Shape){0};
    if (!ASK(Comm_size, handle, AT(shape->size)) || !ASK(Comm_rank, handle, AT(shape->rank)) ||
        !ASK(Comm_test_inter, handle, AT(inter)))
        return false;
    if (inter)
        return ASK(Comm_remote_size, handle, AT(shape->remote_size));
    count_neighbors(handle, shape);
    return true;
}

bool is_in_place(const Call *call) {
    char buffer = call->api->op == SCATTER ? 'B' : 'b';
    return HAS(call, 'B') && ARGUMENT(call, buffer) == abi.in_place;
}

Blocks blocks_of(const Call *call, const Shape *shape) {
    int peers = peer_count(shape), root = INT(call, 'r');
    bool is_root = root == (shape->remote_size ? abi.root : shape->rank);
    bool contributes = !HAS(call, 'r') || !shape->remote_size || root >= 0;
    int own = contributes && !is_in_place(call) ? 1 : IGNORED;
    switch (call->api->op) {
    case BARRIER:
        return (Blocks){IGNORED, IGNORED};
    case GATHER:
        return (Blocks){own, is_root ? peers : IGNORED};
    case SCATTER:
        return (Blocks){is_root ? peers : IGNORED, own};
    case ALL_GATHER:
        return (Blocks){own, peers};
    case ALL_TO_ALL:
        return (Blocks){own == IGNORED ? IGNORED : peers, peers};
    case REDUCE_SCATTER:
        return (Blocks){shape->size, IGNORED};
    case NEIGHBOR_GATHER:
        return (Blocks){1, shape->sources};
    case NEIGHBOR_ALL_TO_ALL:
        return (Blocks){shape->destinations, shape->sources};
    default:
        return (Blocks){contributes || is_root ? 1 : IGNORED, IGNORED};
    }
}
