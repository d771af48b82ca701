/* The fast path. A call with the arguments, stack and thread of an earlier one is known by a hash
 * of those, and is not described again. */
#pragma once

#include "api.h"

/* All that it takes to record a call again. */
typedef struct {
    word *counter; /* of its lane */
    struct Comm *comm;
    uint32_t ref; /* of its signature */
    int peer;
} Repeat;

void plan_repeats(Api *api); /* for a collective or a message */
void remember_repeat(const Call *call, uint32_t stack, Repeat repeat);
const Repeat *find_repeat(const Call *call, uint32_t stack); /* NULL for a new call */

/* When a handle changes its meaning, or a counter moves. */
void forget_repeats(void);
