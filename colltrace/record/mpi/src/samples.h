/* Where the threads of a native program are while it makes no calls. */
#pragma once

void samples_begin(void);
void write_samples(void); /* at each tick; lets go of the lock meanwhile */
