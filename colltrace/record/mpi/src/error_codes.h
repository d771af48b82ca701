/* What MPI says of an error code. */
#pragma once

#include "abi.h"

enum { MAX_ERROR_LENGTH = 1024 }; /* the largest MPI_MAX_ERROR_STRING */

typedef enum {
    OTHER_FAULT, /* which may be a peer's, or the machine's */
    INVALID,     /* the caller's own */
    TRUNCATED,
    BEFORE_INIT,
    AFTER_FINALIZE,
} Fault;

/* These ask MPI, so the caller must not hold the lock. */
Fault fault_of(int code);
bool is_in_statuses(int code); /* of a call that completes several requests */
void explain_error(int code, char message[MAX_ERROR_LENGTH]);
