/* What the device has done with calls, as NCCL's reports on channels show. The caller holds the
 * lock. */
#pragma once

#include "tasks.h"

void channel_began(Task *task);
void channel_ended(Task *task);
void report_stalls(void); /* a few times a second */
