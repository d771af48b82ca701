/* From NCCL's reports to calls in the journal. The caller holds the lock, and these may let go of
 * it meanwhile. Each gives the number of the task, or 0 for a call that is not ours.
 *
 * From version 5 on, NCCL reports a call as it is made, and again as it is launched. Only the launch
 * names a message's peer. Version 4 has only the launch. */
#pragma once

#include "callers.h"
#include "tasks.h"

int wanted_reports(int version); /* as a mask; needs no lock */

void begin_group(const Report *report); /* needs no lock */
word record_call(Comm *comm, const Report *report, int kind, Entry entry);
word record_launch(Comm *comm, const Report *report, int kind, word parent, Entry entry);

/* Records a message whose launch is overdue, if it can have only one peer. This keeps the lock. */
bool record_unlaunched(Task *message);
