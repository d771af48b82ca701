/* Where another thread of this process is, without its noticing. */
#pragma once

#include <sys/types.h>

#include "unwinding.h"

/* For one thread, which does not hold the lock. `clock` counts the other's processor time. The
 * trail is empty where it cannot be had safely. */
Trail take_snapshot(pid_t id, clockid_t clock);
