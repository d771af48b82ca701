/* What ../python.py calls, and the way from a call that Python makes back to its Python lines. */
#pragma once

#include "table.h"

uint32_t python_stack(void); /* lets go of the lock meanwhile */
bool python_has_left(void);

/* With the GIL. False if this Python does not export its C API; the rest needs it to be true. */
bool python_find(void);
bool python_knows_thread(void);
bool python_is_held(void); /* this thread has the GIL */
bool is_interpreter(const char *path);
void python_run(void *callable);      /* on this thread; lets go of the lock meanwhile */
void python_run_soon(void *callable); /* on Python's main thread. No GIL is awaited */
