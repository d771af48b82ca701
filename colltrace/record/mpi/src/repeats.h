/* Calls that were seen before. */
#pragma once

#include "calls.h"

void plan_repeats(Api *api);
void remember_repeat(const Call *call, const Signature *signature, uint32_t ref, word *counter);
bool repeat(Call *call, int *result); /* false for a new call, which is left to its Recorder */

/* When a handle changes its meaning, or a counter moves. */
void forget_repeats(void);
