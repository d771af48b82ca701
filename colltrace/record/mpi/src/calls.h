/* A call's events, from being issued until it ends. */
#pragma once

#include "arguments.h"
#include "forward.h"
#include "journal.h"
#include "requests.h"

extern word next_call; /* the index that the next call gets */

bool find_comm(const Call *call, Comm **comm, Refusal *refusal); /* false: do not record */

Issued issue(const Call *call, const Signature *signature, word time_ns);
void issue_refused(const Signature *signature, const Refusal *refusal);
void complete(Issued issued, const Comm *comm, const int *status, word time_ns);
/* Lets go of the lock meanwhile. With a signature, an invalid argument gives its seq back. */
void fail_call(Issued issued, const Signature *signature, int code);
/* Before MPI's error handler runs, which may well end the process. */
void refuse_early(Call *call, const char *message);
/* A receive that was too small has still taken its message. Lets go of the lock meanwhile. */
bool complete_truncated(Issued issued, const Comm *comm, const int *status, int code);

/* Issues one call or two, passes them to MPI, and records how that went. */
int perform(Call *call, const Signature *signatures, int count, const Refusal *refusal);
/* The same for a call that was seen before. False for a new one, which is left to its Recorder. */
bool perform_repeat(Call *call, int *result);
