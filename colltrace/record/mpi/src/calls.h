/* A call's signature, and its events from being issued until it ends. */
#pragma once

#include <limits.h>

#include "comms.h"
#include "datatypes.h"
#include "journal.h"

enum { ANY = -1, NONE = INT_MIN };

typedef struct {
    int64_t bytes; /* or UNKNOWN */
    const char *dtype;
    int64_t *splits; /* for each member of the communicator */
} Side;

typedef struct {
    const Api *api;
    Comm *comm;
    Side in, out;
    const char *reduce_op;
    Op op;
    uint32_t stack;
    int root, peer, tag; /* or NONE */
    bool immediate, uneven, in_place, batched;
} Signature;

/* Why MPI is sure to refuse a call; empty if it is not. */
typedef struct {
    char message[200];
} Refusal;

typedef struct {
    word call, seq; /* seq + 1, or 0 */
    bool wildcard;
} Issued;

extern bool finalized;
extern int tag_limit;

/* Each of these may let go of the lock meanwhile. */
Signature signature_for(Call *call, Comm *comm);
bool find_comm(const Call *call, Comm **comm, Refusal *refusal); /* false: do not record */
Side side_of(const Call *call, bool receiving, int blocks, Refusal *refusal);
void describe_collective(const Call *call, Signature *signature, Refusal *refusal);

void refuse(Refusal *refusal, const char *format, ...) PRINTS(2);
void signature_free(Signature *signature);
uint32_t signature_define(const Signature *signature);

Issued issue(const Call *call, const Signature *signature, word time_ns);
Issued issue_as(uint32_t ref, word *counter, word time_ns);
void issue_refused(const Signature *signature, const Refusal *refusal);
void complete(Issued issued, const Comm *comm, const int *status, word time_ns);
/* Lets go of the lock meanwhile. With a signature, an invalid argument gives its seq back. */
void fail_call(Issued issued, const Signature *signature, int code);

/* CallColumns one call or two, passes them to MPI, and records how that went. */
int perform(Call *call, const Signature *signatures, int count, const Refusal *refusal);
