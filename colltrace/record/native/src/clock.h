/* The monotonic clock. The caller holds the lock. */
#pragma once

#include "table.h"

enum { SECOND = 1000000000 };

void clock_begin(void);
word now_ns(void);
