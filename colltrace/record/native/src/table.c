#include "table.h"

#include <stdlib.h>
#include <string.h>

SELDOM static bool grow(Table *table) {
    size_t size = table->cells ? 2 * (table->mask + 1) : 16;
    Table larger = {calloc(size, sizeof(Cell)), size - 1, table->count};
    if (!larger.cells)
        return false;
    for (size_t at = 0; table->cells && at <= table->mask; at++)
        if (table->cells[at].value)
            *table_cell(&larger, table->cells[at].key) = table->cells[at];
    free(table->cells);
    *table = larger;
    return true;
}

bool table_put(Table *table, word key, word value) {
    if (2 * table->count >= table->mask && !table_get(table, key) && !grow(table))
        return false;
    Cell *cell = table_cell(table, key);
    table->count += !cell->value;
    *cell = (Cell){key, value};
    return true;
}

/* Later cells move up into the gap, so that no search ends too early. */
void table_remove(Table *table, word key) {
    if (!table_get(table, key))
        return;
    Cell *cells = table->cells;
    size_t mask = table->mask, gap = table_cell(table, key) - cells;
    for (size_t at = (gap + 1) & mask; cells[at].value; at = (at + 1) & mask) {
        if (((at - mix(0, cells[at].key)) & mask) >= ((at - gap) & mask)) {
            cells[gap] = cells[at];
            gap = at;
        }
    }
    cells[gap].value = 0;
    table->count--;
}

void table_clear(Table *table) {
    free(table->cells);
    *table = (Table){0};
}

word hash_bytes(word hash, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(word)) {
        word piece = 0;
        size_t left = size - at;
        memcpy(&piece, (const char *)data + at, left < sizeof piece ? left : sizeof piece);
        hash = mix(hash, piece);
    }
    return mix(hash, size);
}
