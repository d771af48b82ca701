/* A datatype's size, and the shortest list of basic types that repeats to give its signature. */
#pragma once

#include "api.h"
#include "footprints.h"

typedef struct {
    int64_t size;     /* or UNKNOWN */
    const char *name; /* one pointer for each list, which lasts; NULL where it says nothing */
    bool predefined;
    int64_t extent;
    Footprint *footprint; /* or NULL. It lasts until the lock is let go */
} Datatype;

/* Asks MPI only about handles that are known to be valid. May let go of the lock meanwhile. */
Datatype datatype_of(word handle);
/* The bytes of so many blocks in a call's buffer; false if there are none, or they are not known. */
bool buffer_of(const Call *call, char buffer, int blocks, Series *bytes);
