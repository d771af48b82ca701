/* What a call's buffers, counts and datatypes amount to. Arguments that MPI ignores on this rank
 * may be anything, so they are never read. */
#pragma once

#include "signatures.h"

/* Why MPI is sure to refuse a call; empty if it is not. */
typedef struct {
    char message[200];
} Refusal;

void refuse(Refusal *refusal, const char *format, ...) PRINTS(2); /* the first reason stays */

/* These may let go of the lock meanwhile. */
Side side_of(const Call *call, bool receiving, int blocks, Refusal *refusal);
void describe_collective(const Call *call, Signature *signature, Refusal *refusal);
