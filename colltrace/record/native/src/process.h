/* Who this process is, and its Process record. */
#pragma once

#include "launch.h"

extern Launch launch;

bool process_begin(void); /* as `launch` says; false if this process cannot be recorded */
void process_joined(int rank, int size);
void process_add_limit(const char *limit); /* once. Its words need no escape in JSON */
