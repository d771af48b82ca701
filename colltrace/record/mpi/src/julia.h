/* Julia's files and lines. Only Julia knows those of the code that it compiles or interprets. */
#pragma once

#include "table.h"

extern bool has_julia;

/* Both may let go of the lock meanwhile. */
void julia_find(void);                         /* at MPI_Init */
uint32_t julia_stack(word caller, word frame); /* like native_stack */
