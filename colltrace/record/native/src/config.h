/* The COLLTRACE_* variables, read as colltrace/record/config.py reads them. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "table.h"

enum { MAX_STACK_DEPTH = 32 };

typedef struct {
    char folder[PATH_MAX]; /* absolute */
    word cap_bytes, segment_bytes;
    mode_t file_mode;
    int stack_depth;
    bool check_sends;
} Config;

extern Config config;

const char *given_folder(void); /* COLLTRACE_DIR; NULL if nothing is to be recorded */
bool read_config(void);         /* false, with `errno` set, if the folder has no usable path */
