/* How a datatype was made. None of this needs the lock. */
#pragma once

#include "abi.h"

enum { UNKNOWN = -1, MAX_NESTING = 16 };

typedef struct {
    int combiner;
    int64_t *numbers; /* the constructor's integers, then its addresses, then its large counts */
    int64_t number_count;
    bool large;
    word parts; /* the address of its datatypes */
    int64_t part_count; /* 0 for a predefined type */
} Contents;

bool read_contents(word handle, Contents *contents); /* if true, they must be freed */
void free_contents(Contents *contents);
int64_t size_of_type(word handle); /* or UNKNOWN */

static inline word part_of(const Contents *contents, int64_t index) {
    return handle_at(contents->parts + index * abi.handle_size);
}
