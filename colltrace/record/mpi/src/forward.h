/* Handing a call on to MPI. */
#pragma once

#include "api.h"

int forward(Call *call); /* without the lock */
int pass(Call *call);    /* lets go of the lock meanwhile */
