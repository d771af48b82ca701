/* Where a call comes from: native stacks, and Python's through ../python.py. */
#pragma once

#include "text.h"

typedef enum { FROM_PROGRAM, FROM_BINDING, FROM_MPI4PY, FROM_MPI } Origin;

/* `caller` is the return address of a wrapper, and `frame` any fixed place in its frame. */
Origin origin_of(word caller, word frame);
uint32_t native_stack(word caller, word frame);
uint32_t python_stack(void); /* lets go of the lock meanwhile */
bool python_has_left(void);

void stack_keep(uint32_t ref, const char *line);
uint32_t stack_define(uint32_t ref); /* in this segment; 0 for a stack that was not kept */

uint32_t reserve_stack_ref(void);
void write_interrupted_stack(uint32_t ref); /* in a signal handler */
