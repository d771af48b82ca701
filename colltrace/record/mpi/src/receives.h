/* The buffers that pending receives and collectives are to fill, which no other call may fill. */
#pragma once

#include "comms.h"
#include "footprints.h"

typedef struct Receive {
    Series bytes; /* its `part` is NULL if there is nothing to watch */
    word call;
    struct Receive *below, *above;
    int64_t reach; /* the highest end among it and those under it */
    uint32_t priority;
    bool pending;
} Receive;

extern Receive *pending_receives;

/* These two may let go of the lock meanwhile. */
void receive_prepare(Receive *receive, const Call *call, const Comm *comm);
void check_blocking_receive(const Call *call, const Comm *comm, word index);

void receive_post(Receive *receive, word call);
void receive_end(Receive *receive);
