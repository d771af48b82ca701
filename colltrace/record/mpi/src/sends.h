/* Whether the data of a send changes while it is pending. Only with COLLTRACE_CHECK_SENDS. */
#pragma once

#include "comms.h"
#include "footprints.h"

typedef struct {
    Series bytes; /* its `part` is NULL if there is nothing to watch */
    word hash;
    bool watched;
} Send;

/* These may let go of the lock meanwhile. */
void send_prepare(Send *send, const Call *call, const Comm *comm);
void send_begin(Send *send);
bool send_has_changed(Send send);
