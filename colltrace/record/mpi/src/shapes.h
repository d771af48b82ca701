/* A communicator's sizes, and what they mean for a collective. None of this needs the lock. */
#pragma once

#include "api.h"

typedef struct {
    int size, rank;
    int remote_size;           /* 0 unless it is an intercommunicator */
    int sources, destinations; /* its neighbours, where it has a topology */
} Shape;

/* How many blocks of data a collective takes from this rank, and gives to it. */
enum { IGNORED = -1 };
typedef struct {
    int sent, received;
} Blocks;

bool shape_of(word handle, Shape *shape);
Blocks blocks_of(const Call *call, const Shape *shape);
bool is_in_place(const Call *call);

static inline int peer_count(const Shape *shape) {
    return shape->remote_size ? shape->remote_size : shape->size;
}
