/* The stack of a call, be it native or Python's. */
#pragma once

#include "api.h"

uint32_t stack_of(Call *call); /* its ref, or 0. May let go of the lock meanwhile */
