/* Communicators, under ids on which their members agree without communicating. */
#pragma once

#include "shapes.h"

typedef struct Comm {
    Shape shape;
    int *members; /* world ranks; NULL for the world's own order. Both halves, the lower first */
    int peers_at; /* where among the members those begin that a peer or a root counts */
    word id;
    uint32_t ref;
    unsigned segment; /* the last one that defined it */
    unsigned users;
    word collectives, creations, children;
    Table messages; /* the counters of sends and receives */
    char name[64];
} Comm;

typedef struct {
    int *ranks, count; /* in the world; the caller frees them */
} Members;

extern Comm *world;

void comms_begin(int size); /* before MPI_Init */
void comms_join(int rank, int size);
Comm *comm_find(word handle);
void comm_register(word handle, Comm *comm); /* takes over the caller's use; NULL forgets */

Comm *comm_copy(const Comm *parent, word id);
Comm *comm_of_handle(word handle);  /* these two let go of the lock meanwhile, and give */
Comm *comm_of_group(word group);    /* NULL if a member is outside this world */
Members members_of_group(word group); /* lets go of it too, and gives none in that case */
word members_hash(const Comm *comm);
void comm_define(Comm *comm);

static inline int world_rank(const Comm *comm, int peer) {
    return comm->members ? comm->members[comm->peers_at + peer] : peer;
}

static inline Comm *comm_use(Comm *comm) {
    if (comm)
        comm->users++;
    return comm;
}

void comm_release(Comm *comm);
