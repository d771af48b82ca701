/* What the launcher says before MPI_Init: the job, the rank and the number of ranks. */
#pragma once

#include <stdbool.h>

typedef struct {
    char job[128];
    int rank, size; /* -1 where the launcher does not say */
    bool other_world; /* it was spawned, or is a lone MPI process inside a rank of a torch job */
} Launch;

Launch read_launch(void);
