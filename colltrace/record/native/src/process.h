/* Who this process is, and its Process record. */
#pragma once

#include "launch.h"

extern Launch launch;

bool process_begin(void); /* false if this process is not recorded */
void process_joined(int rank, int size);
void process_skips_calls(void);
