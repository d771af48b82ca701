/* The user's own profiler plugin. NCCL loads only one, so ours loads that one and passes on to it
 * what it would have been told. The caller does not hold the lock. */
#pragma once

#include "interface.h"

/* One communicator, as that plugin knows it. */
typedef struct {
    const Interface *plugin; /* NULL if there is none, or it has declined the communicator */
    int version;
    void *context;
} Second;

Second second_join(const Creation *creation);
int second_mask(void); /* what it asks for just now */

/* Gives its handle, or NULL. `parent` is its own handle for the report's parent. */
void *second_start(const Second *second, Report *report, int kind, void *parent, int version);
void second_stop(void *handle);
void second_update(void *handle, int state, void *arguments);
void second_leave(const Second *second);
