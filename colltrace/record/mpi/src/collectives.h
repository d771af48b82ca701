/* What files and windows share with communicators. */
#pragma once

#include "comms.h"

/* Records a call that has no argument to compare. */
int perform_on(Call *call, Comm *comm);
/* Records the collective that gives a communicator a file or a window, and makes the group of
 * that. The group is NULL if the call failed, or if the communicator is not recorded. */
int perform_attach(Call *call, const char *kind, Comm **attached);
