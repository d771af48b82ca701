/* The rank of a process that has no torch to tell it. The caller holds the lock. */
#pragma once

#include "interface.h"
#include "launch.h"

/* Its launcher's word if there is one, and else that of its first communicator. */
Launch place_in_job(const Creation *first);
/* The process has `places` ranks of a communicator, from `lowest` on. It stays one rank of the job. */
void note_more_gpus(const Creation *creation, int lowest, int places);
