/* What this folder's code needs to know of the library that it is part of: MPI's or NCCL's. */
#pragma once

#include "table.h"

#define EXPORT __attribute__((visibility("default")))

typedef enum { FROM_PROGRAM, FROM_BINDING, FROM_MPI4PY, FROM_MPI } Origin;

typedef struct {
    const char *name, *capture;         /* as in the Process record */
    const char *version_name, *version; /* its entry among that record's versions */
    const char *more_fields;            /* of that record, as JSON; or NULL */
    const bool *finalized;              /* whether the job has left it; NULL: no such call */
    bool (*is_binding)(const char *path); /* whose innermost frames no stack shows */
    Origin (*classify)(word caller);      /* or NULL */
} Framework;

extern const Framework framework;
