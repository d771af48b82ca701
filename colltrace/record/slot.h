/* A slot of a journal, as both native builds write it: the MPI library in C, and torch's kernels
 * in C++. colltrace/format/journal.py explains the layout, and a test holds this file to it. */
#pragma once

#include <stdint.h>

enum { CHECK_MODULUS = 0xffff };

typedef struct {
    uint64_t time_ns, call, value, rest; /* rest: ref, detail, kind and check */
} Slot;

static inline Slot event_slot(uint8_t kind, uint64_t time_ns, uint64_t call, uint64_t value,
                              uint32_t ref, uint8_t detail) {
    uint64_t check = (time_ns + call + value + ref + detail + (kind << 8)) % CHECK_MODULUS + 1;
    uint64_t rest = ref | (uint64_t)detail << 32 | (uint64_t)kind << 40 | check << 48;
    Slot slot = {time_ns, call, value, rest};
    return slot;
}

/* The word that holds the check goes last, so that a kill tears no slot that looks whole. */
static inline void store_slot(Slot *place, Slot slot) {
    place->time_ns = slot.time_ns;
    place->call = slot.call;
    place->value = slot.value;
    __atomic_store_n(&place->rest, slot.rest, __ATOMIC_RELEASE);
}
