/* The heartbeat's side of watched.h. */
#pragma once

void write_lasting_calls(void); /* at each tick, with the lock */
