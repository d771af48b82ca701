/* Who this process is, and its Process record. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "text.h"

enum { MAX_STACK_DEPTH = 32 };

typedef struct {
    char job[128];
    int rank, size; /* -1 where the launcher does not say */
    bool other_world; /* it was spawned, or is a lone MPI process inside a rank of a torch job */
} Launch;

typedef struct {
    char folder[PATH_MAX], name[128];
    word cap_bytes, segment_bytes;
    mode_t file_mode;
    int stack_depth;
    Launch launch;
} Process;

extern Process process;

bool process_begin(void); /* false if this process is not recorded */
void process_joined(int rank, int size);
void process_skips_calls(void);
void write_process(void);

Launch read_launch(void);
void add_settings(Text *text);
void add_libraries(Text *text);
