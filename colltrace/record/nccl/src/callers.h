/* Who has called NCCL, by the native stack under a report. The caller holds the lock. */
#pragma once

#include "table.h"

typedef enum {
    BY_NOBODY = 1, /* this thread is NCCL's or the driver's own */
    BY_TORCH,      /* through torch.distributed */
    BY_BINDING,    /* straight from Python, with no lock that a holder of the GIL could await */
    BY_PROGRAM,
} CallerKind;

typedef struct {
    CallerKind kind;
    uint32_t stack; /* the native one */
} Caller;

/* Where NCCL has called the plugin: the return address, and any fixed place in the plugin's frame. */
typedef struct {
    word address, frame;
} Entry;

Caller caller_at(Entry entry);
bool may_take_gil(Caller caller);
