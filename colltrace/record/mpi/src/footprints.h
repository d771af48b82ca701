/* Which bytes a datatype covers. What is too large to keep or to search is left out, so an overlap
 * that is found is real. */
#pragma once

#include "contents.h"

typedef struct Footprint Footprint;

/* Copies of a footprint at even distances. A call's buffer is one, whose start is an address. */
typedef struct {
    int64_t start, count, stride; /* there is at least one copy, and they lie in rising order */
    Footprint *part;
    int64_t low, high; /* its first byte, and the end of its last */
} Series;

/* Asks MPI, without the lock. NULL if the type is empty, or its layout is not known. */
Footprint *footprint_of(word handle, int64_t *extent);
void footprint_use(Footprint *footprint);
void footprint_release(Footprint *footprint);

bool make_series(Series *series, int64_t start, int64_t count, int64_t stride, Footprint *part);
bool series_overlap(const Series *one, const Series *other);

/* Visits each stretch of bytes, for as long as the visitor returns true. */
typedef bool Visitor(int64_t start, int64_t size, void *state);
bool visit_bytes(const Series *series, Visitor *visit, void *state);
