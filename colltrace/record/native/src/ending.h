/* Signs of life, and how the process ends. */
#pragma once

#include "text.h"

void watch_process(void (*tick)(void)); /* which runs four times a second, with the lock; or NULL */
void watch_crashes(void); /* after MPI_Init, which installs handlers only where it finds none */
void write_end(const char *how, const char *name, const int *code, uint32_t stack);
