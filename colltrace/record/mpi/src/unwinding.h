/* Unwinding a thread other than this one, which libgcc cannot. For x86-64. */
#pragma once

#include "table.h"

enum { MAX_TRAIL = 48 };

typedef struct {
    word pc, sp, bp; /* bp is 0 if it is not known */
} Registers;

/* An address inside each frame's current instruction, innermost first. */
typedef struct {
    word addresses[MAX_TRAIL];
    int count;
} Trail;

/* Neither allocates, nor faults if the thread runs on meanwhile. Needs no lock. */
Trail unwind(Registers registers);
