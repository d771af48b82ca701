/* A datatype's size, and the shortest list of basic types that repeats to give its signature. */
#pragma once

#include "api.h"

enum { UNKNOWN = -1 };

typedef struct {
    int64_t size;     /* or UNKNOWN */
    const char *name; /* one pointer for each list, which lasts; NULL where it says nothing */
    bool predefined;
} Datatype;

/* Asks MPI only about handles that are known to be valid. May let go of the lock meanwhile. */
Datatype datatype_of(word handle);
