/* The requests that are live. Calls that complete at once share one handle, so a handle names a
 * ring of requests, and the address of the variable that holds it tells them apart. */
#pragma once

#include "receives.h"
#include "sends.h"
#include "signatures.h"

/* A call whose CALL event is written. */
typedef struct Issued {
    word call, seq; /* seq + 1, or 0 */
    bool wildcard;
    bool is_second; /* the receive of an exchange, which follows its send in an array */
    bool refused;   /* its FAILED event is written */
} Issued;

typedef struct Request {
    struct Request *next, *previous; /* with the same handle, oldest first */
    word handle, address;
    Issued calls[2];
    int call_count; /* 0 for an unrecorded request, and for a persistent one at rest */
    Comm *comm;
    Signature *prepared; /* what each start issues */
    word polls, polled_ns;
    bool persistent, claimed, cancelled, awaited;
    bool receives;
    Receive receive;
    Send send;
} Request;

void request_issued(const Call *call, const Issued *calls, int count, Comm *comm, word time_ns);
void request_prepared(const Call *call, const Signature *signature); /* takes over what it owns */
void request_unrecorded(const Call *call, bool persistent); /* if the call has given one */
void request_begin(const Call *call, Request *request, word address, word time_ns);
void request_release(Request *request, int how);
void request_settle(Request *request); /* it is complete, and its handle lives on */
void request_retire(Request *request, bool freed);

/* The requests that a call names, for it alone until it ends. NULL for a handle that names none. */
typedef struct {
    Request **requests, *few[16];
    word array;
    int count;
    bool peeks; /* the call leaves complete requests live */
} Claims;

bool claim_requests(Call *call, Claims *claims, bool null_is_valid);
void unclaim_requests(Claims *claims);
/* Before one is retired. May let go of the lock meanwhile. */
void check_sent_data(const Call *call, const Claims *claims, int index, bool completed);
Request *request_named(word handle);
