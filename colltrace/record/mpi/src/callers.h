/* The job's threads that call MPI, as the heartbeat sees them. The lock guards all of it. */
#pragma once

#include <sys/types.h>

#include "comms.h"
#include "journal.h"

/* A thread's newest call of those that are recorded only if they last. See watched.h. */
typedef struct {
    const Api *api;
    Comm *comm;
    Op op;
    int peer;
    uint32_t stack;
    bool inside;
    unsigned count, seen_count; /* of such calls: now, and at the last tick */
    unsigned busy_ticks;        /* that saw some, since the process's last recorded call */
    word busy_ns;               /* the last of those ticks */
    enum { UNWRITTEN, AS_BLOCKED, AS_POLLING } written;
    word call; /* its index, once it is written */
} Watch;

typedef struct Caller {
    struct Caller *next;
    const Thread *thread;
    pid_t id;
    clockid_t clock; /* of its processor time */
    Watch watch;
    word place; /* a hash of its last sample */
} Caller;

extern Caller *callers;

Caller *this_caller(void); /* lists the thread until it ends; NULL when memory runs out */
void write_sample(const Caller *caller, uint32_t stack); /* 0: it has ended */
