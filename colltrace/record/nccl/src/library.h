/* The NCCL that calls the plugin. The caller holds the lock. */
#pragma once

typedef struct {
    const char *path; /* as `module_name` gives it. A process may have two: this called last */
    char version[8];  /* of the interface, such as "v5" */
} NcclLibrary;

extern NcclLibrary nccl;
