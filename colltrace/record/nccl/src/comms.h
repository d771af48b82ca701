/* Communicators. NCCL tells only their size and our own place in them, so members, roots and peers
 * are recorded as places, and colltrace/trace/places.py makes ranks of those.
 *
 * The caller holds the lock. */
#pragma once

#include "second.h"
#include "table.h"

/* Calls that a device carries out in order: a group's collectives, or messages with one peer. */
typedef struct {
    word issued, finished; /* how many */
    word moved_ns;         /* when the device last finished one */
    word looked_ns, reported_ns;
} Lane;

/* A communicator as the journal has it. */
typedef struct {
    uint32_t ref;
    unsigned segment; /* the last one that defined it */
    Table lanes;
} Group;

typedef enum { UNDECIDED, OURS, TORCHS } Owner;

/* Never freed: NCCL's threads may still report on it after its end. */
typedef struct Comm {
    struct Comm *next; /* among the living */
    word id;
    char name[64];
    int version, size, place;
    Second second;
    /* Replays are reported when the device comes to them, and so in no order with other calls. */
    Group direct, replayed;
    bool has_ended;
    bool is_shared;       /* this process has other places in it too */
    bool is_represented;  /* by the lowest of those */
    bool reports_channels, misreports_channels;
    Owner owner; /* of its calls, in version 4 */
} Comm;

/* Its context for NCCL, or NULL. That is a number, since a proxy may pass on another process's. */
void *comm_create(const Creation *creation, Second second);
Comm *comm_find(void *context);
void comm_end(Comm *comm);
int comm_places(word id, int *lowest); /* how many this process has */

void comm_define(Comm *comm, Group *group);
void comms_define(void); /* all that live: a reader needs our place even if we make no call */
Lane *lane_of(Group *group, word key); /* NULL when memory runs out */
