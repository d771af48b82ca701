/* The buffers of the receives that are pending, which no other receive may share. */
#pragma once

#include "api.h"
#include "footprints.h"

typedef struct Receive {
    Series bytes; /* its `part` is NULL if there is nothing to watch */
    word call;
    struct Receive *below, *above;
    int64_t reach; /* the highest end among it and those under it */
    bool pending;
} Receive;

extern Receive *pending_receives;

void receive_prepare(Receive *receive, const Call *call); /* may let go of the lock meanwhile */
void receive_post(Receive *receive, word call);
void receive_end(Receive *receive);
void check_blocking_receive(const Call *call, word index);
