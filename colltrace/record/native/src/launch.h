/* What the launcher says before MPI_Init: the job, the rank and the number of ranks. */
#pragma once

#include <stdbool.h>

typedef char Id[128];

typedef struct {
    Id job;           /* which names its files and its run */
    Id meeting;       /* the launcher's id for this launch and no other; "" if it gives none */
    int rank, size;   /* -1 where the launcher does not say */
    bool other_world; /* it was spawned, or is a lone MPI process inside a rank of a torch job */
} Launch;

Launch read_launch(void);
int number_in(const char *name); /* a variable that holds a rank or a size; else -1 */

/* Slurm's name for this attempt of a job; "" outside one. */
void name_scheduler_job(Id id);
