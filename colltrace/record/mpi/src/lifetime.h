/* Whether MPI is running. */
#pragma once

#include <stdbool.h>

extern bool has_sessions; /* which let a program call MPI before MPI_Init and after MPI_Finalize */

bool open_journal(void); /* false if the process is not recorded, or this is not the first time */
