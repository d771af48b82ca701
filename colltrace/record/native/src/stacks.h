/* Native stacks, and the lines that define stacks of any kind. */
#pragma once

#include "framework.h"
#include "text.h"

/* As in ../python.py. IN_HANDLER is added to the ref of a call's stack while its thread handles an
 * exception. */
enum { FIRST_PYTHON_STACK = 1 << 29, IN_HANDLER = 1 << 30 };
enum { NEVER_KEPT = FIRST_PYTHON_STACK - 1 }; /* the ref of all stacks that there is no room for */

/* `caller` is the return address of a wrapper, and `frame` any fixed place in its frame. */
Origin origin_of(word caller, word frame);
uint32_t native_stack(word caller, word frame);

void stack_keep(uint32_t ref, const char *line);
uint32_t stack_define(uint32_t ref); /* in this segment; 0 for a stack that was not kept */

uint32_t reserve_stack_ref(void);
void write_interrupted_stack(uint32_t ref); /* in a signal handler */
