/* A hash table from words to words, and the hash that makes its keys. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SELDOM __attribute__((cold, noinline)) /* kept out of the path of a repeated call */

typedef uint64_t word;

typedef struct {
    word key, value; /* a value of 0 marks a free cell */
} Cell;

typedef struct {
    Cell *cells;
    size_t mask, count;
} Table;

/* `hash` is spread first, so that two small or similar numbers cannot cancel out. */
static inline word mix(word hash, word value) {
    word both = (hash * 0xd6e8feb86659fd93 + value) ^ 0x243f6a8885a308d3;
    __uint128_t product = (__uint128_t)both * 0x9e3779b97f4a7c15;
    return (word)product ^ (word)(product >> 64);
}

static inline Cell *table_cell(const Table *table, word key) {
    size_t at = mix(0, key) & table->mask;
    while (table->cells[at].value && table->cells[at].key != key)
        at = (at + 1) & table->mask;
    return &table->cells[at];
}

/* 0 for a key that is absent. */
static inline word table_get(const Table *table, word key) {
    return table->cells ? table_cell(table, key)->value : 0;
}

static inline void *table_find(const Table *table, word key) {
    return (void *)table_get(table, key);
}

bool table_put(Table *table, word key, word value); /* false when memory runs out */
void table_remove(Table *table, word key);
void table_clear(Table *table);
word hash_bytes(word hash, const void *data, size_t size);
