#include "contents.h"

#include <stdlib.h>

typedef struct {
    int64_t integers, addresses, large_counts, types;
    int combiner;
} Envelope;

int64_t size_of_type(word handle) {
    int64_t size;
    return ASK(Type_size_x, handle, AT(size)) && size >= 0 ? size : UNKNOWN;
}

static bool envelope_of(word handle, Envelope *found) {
    int integers, addresses, types, combiner;
    if (queries.Type_get_envelope_c) /* the older form refuses types with large counts */
        return ASK(Type_get_envelope_c, handle, AT(found->integers), AT(found->addresses),
                   AT(found->large_counts), AT(found->types), AT(found->combiner));
    if (!ASK(Type_get_envelope, handle, AT(integers), AT(addresses), AT(types), AT(combiner)))
        return false;
    *found = (Envelope){integers, addresses, 0, types, combiner};
    return true;
}

bool read_contents(word handle, Contents *contents) {
    Envelope e;
    *contents = (Contents){0};
    if (!envelope_of(handle, &e))
        return false;
    if (!e.types)
        return true;
    int64_t count = e.integers + e.addresses + e.large_counts;
    int64_t *numbers = calloc(count + e.types + e.integers, sizeof(word));
    if (!numbers)
        return false;
    word addresses = (word)(numbers + e.integers), parts = (word)(numbers + count);
    word large_counts = (word)(numbers + e.integers + e.addresses);
    int *integers = (int *)(numbers + count + e.types);
    bool read = queries.Type_get_contents_c
                    ? ASK(Type_get_contents_c, handle, e.integers, e.addresses, e.large_counts,
                          e.types, (word)integers, addresses, large_counts, parts)
                    : ASK(Type_get_contents, handle, e.integers, e.addresses, e.types,
                          (word)integers, addresses, parts);
    if (!read)
        return free(numbers), false;
    for (int64_t at = 0; at < e.integers; at++)
        numbers[at] = integers[at];
    *contents = (Contents){e.combiner, numbers, count, e.large_counts > 0, parts, e.types};
    return true;
}

/* MPI hands out a new reference to each part that is itself derived. */
void free_contents(Contents *contents) {
    Envelope envelope;
    for (int64_t at = 0; at < contents->part_count; at++) {
        word part = part_of(contents, at);
        if (!abi.is_predefined_type(part) && envelope_of(part, &envelope) && envelope.types)
            (void)ASK(Type_free, contents->parts + at * abi.handle_size);
    }
    free(contents->numbers);
}
