/* All that repeats of a call. Each is written once in a segment, and then known by a hash. */
#pragma once

#include <limits.h>

#include "comms.h"
#include "datatypes.h"
#include "layout.h"

enum { NONE = INT_MIN };

/* The data that a call takes from this rank, or gives to it. */
typedef struct {
    int64_t bytes; /* or UNKNOWN */
    const char *dtype;
    int64_t *splits; /* for each member of the communicator */
    const char **dtypes; /* the same, in the w forms. They lie behind the splits, in their memory */
} Side;

typedef struct {
    const Api *api;
    Comm *comm;
    Side in, out;
    const char *reduce_op;
    Op op;
    uint32_t stack;
    int root, peer, tag; /* or NONE */
    bool immediate, uneven, in_place, batched, polling;
} Signature;

Signature signature_for(Call *call, Comm *comm); /* may let go of the lock meanwhile */
void name_thread(void);                          /* unless it has a name */
void signature_free(Signature *signature);
uint32_t signature_define(const Signature *signature); /* in this segment; gives its ref */
