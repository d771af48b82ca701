/* Calls that are recorded only if they last: those that analysis cannot match with a peer's, and
 * those that programs make by the million, such as MPI_Put and MPI_Iprobe. A thread notes each in
 * memory. The heartbeat writes the one that it finds a thread blocked in, or repeating. */
#pragma once

#include "callers.h"

int pass_watched(Call *call); /* like `pass` */
int pass_watched_as(Call *call, Op op, Comm *comm, int peer);
void write_return(Watch *watch); /* of a call that is written */
