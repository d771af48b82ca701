/* A wrapped function, and one call of it on its way to MPI. */
#pragma once

#include <stdatomic.h>

#include "abi.h"
#include "stacks.h"

typedef enum {
    BARRIER, BROADCAST, REDUCE, ALL_REDUCE, SCAN, EXSCAN, REDUCE_SCATTER, GATHER, SCATTER,
    ALL_GATHER, ALL_TO_ALL, NEIGHBOR_GATHER, NEIGHBOR_ALL_TO_ALL,
    FILE_OPEN, FILE_READ, FILE_WRITE, FILE_END, FILE_VIEW, FILE_SEEK, FILE_RESIZE, FILE_SYNC,
    FILE_CLOSE, WIN_CREATE, FENCE, WIN_FREE, CONFIGURE, CONNECT, DISCONNECT,
    SPLIT_GROUP, /* the last of the collectives */
    INIT, NEW_GROUP, SEND, RECV, PROBE, DESTROY, FINALIZE, ABORT,
    WIN_LOCK, WIN_UNLOCK, WIN_ACCESS, WIN_POST, WIN_START, WIN_COMPLETE, WIN_WAIT, OTHER, NO_OP,
} Op;

enum {
    LARGE = 1, /* counts have 64 bits */
    IMMEDIATE = 2,
    BUFFERED = 4, SYNCHRONOUS = 8, READY = 16,
    COPIES = 32,  /* the new communicator has its parent's members */
    BRIDGES = 64, /* its halves have different parents */
    MAY_FAIL = 1 << 12, /* for reasons outside MPI, as with a missing file; the job goes on */
};

typedef struct Call Call;

/* Runs with the lock held, and returns MPI's result. */
typedef int Recorder(Call *call);

typedef struct {
    const char *profiled_name, *layout; /* "PMPI_..." */
    Recorder *record;
    Op op;
    unsigned flags;
    atomic_bool ready;
    bool narrowed;      /* this MPI has only the form with int counts */
    Function next[2];   /* for the MPI_ name and the PMPI_ name */
    uint8_t places[64]; /* of each letter among the arguments */
    int repeatable;     /* how many arguments it has, if they alone describe a call */
    word masks[MAX_ARGUMENTS]; /* the bits of each that do */
} Api;

struct Call {
    word arguments[MAX_ARGUMENTS + 1]; /* the last is 0, and stands in for absent letters */
    Api *api;
    word caller;
    bool profiled; /* came by the PMPI_ name */
    Origin origin;
    uint32_t stack; /* once it is known */
    struct Issued *issued; /* the last of its calls in the journal, while MPI has it */
};

#define ARGUMENT(call, letter) ((call)->arguments[(call)->api->places[(letter) & 63]])
#define INT(call, letter) ((int)ARGUMENT(call, letter))
#define HANDLE(call, letter) as_handle(ARGUMENT(call, letter))
#define HAS(call, letter) ((call)->api->places[(letter) & 63] != MAX_ARGUMENTS)

static inline const char *name_of(const Api *api) { return api->profiled_name + 1; }

static inline int64_t count_in(const Call *call, char letter) {
    return call->api->flags & LARGE ? (int64_t)ARGUMENT(call, letter) : INT(call, letter);
}

static inline int64_t count_at(const Call *call, char letter, int index) {
    word array = ARGUMENT(call, letter);
    return call->api->flags & LARGE ? ((const int64_t *)array)[index] : ((const int *)array)[index];
}
