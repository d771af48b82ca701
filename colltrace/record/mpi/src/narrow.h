/* mpi4py calls a large-count function whenever one is exported, even where only this library
 * exports it. Such calls go to the form with int counts, whether or not anything is recorded. */
#pragma once

#include "api.h"

int forward_narrowed(Call *call, Function function);
