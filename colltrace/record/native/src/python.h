/* What ../python.py calls, and the way from a call that mpi4py makes back to its Python lines. */
#pragma once

#include "table.h"

uint32_t python_stack(void); /* lets go of the lock meanwhile */
bool python_has_left(void);
