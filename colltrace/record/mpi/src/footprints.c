#include "footprints.h"

#include <stdlib.h>

enum { MAX_BLOCKS = 1 << 10 }; /* of one indexed type or struct, which bounds the cost of a commit */
enum { MAX_STEPS = 1 << 13 };  /* of one search: enough for two columns of 2,000 rows */
enum { MAX_ANSWERS = 1 << 14 };

typedef struct {
    Series series;
    int64_t reach; /* the highest end among this block and those before it */
} Block;

struct Footprint {
    int64_t low, high;
    word hash; /* the same for equal footprints */
    unsigned users;
    int count;      /* 0: it has no gaps */
    Block blocks[]; /* by their first byte */
};

typedef enum {
    DUP, RESIZED, CONTIGUOUS, VECTOR, HVECTOR, INDEXED, HINDEXED, INDEXED_BLOCK, HINDEXED_BLOCK,
    STRUCT, SUBARRAY, OTHER_COMBINER,
} Combiner;

static const struct {
    int combiners[OTHER_COMBINER], fortran_order;
} NUMBERS[] = {
    [MPICH] = {{2, 18, 3, 4, 6, 7, 9, 10, 19, 12, 13}, 57},
    [OPEN_MPI] = {{1, 17, 2, 3, 5, 6, 8, 9, 18, 11, 12}, 1},
    [STANDARD] = {{102, 116, 103, 104, 105, 106, 107, 108, 109, 110, 111}, 15},
};

static Footprint *describe(word handle, int64_t *extent, int nesting);

void footprint_use(Footprint *footprint) { footprint->users++; }

void footprint_release(Footprint *footprint) {
    if (!footprint || --footprint->users)
        return;
    for (int at = 0; at < footprint->count; at++)
        footprint_release(footprint->blocks[at].series.part);
    free(footprint);
}

bool make_series(Series *series, int64_t start, int64_t count, int64_t stride, Footprint *part) {
    int64_t span;
    if (!part || count <= 0 || __builtin_mul_overflow(count - 1, stride, &span))
        return false;
    if (span < 0)
        start += span;
    *series = (Series){start, span ? count : 1, llabs(stride), part, start + part->low};
    return !__builtin_add_overflow(start + part->high, llabs(span), &series->high);
}

static bool is_solid(const Series *series) {
    const Footprint *part = series->part;
    return !part->count && (series->count == 1 || series->stride <= part->high - part->low);
}

static word hash_series(word hash, const Series *series, int64_t origin) {
    return mix(mix(mix(mix(hash, series->start - origin), series->count), series->stride),
               series->part->hash);
}

/* Building */

static Footprint *allocate(int64_t blocks) {
    Footprint *footprint = malloc(sizeof *footprint + blocks * sizeof(Block));
    if (footprint)
        *footprint = (Footprint){.users = 1};
    return footprint;
}

static Footprint *solid(int64_t low, int64_t size) {
    Footprint *footprint = allocate(0);
    if (footprint)
        *footprint = (Footprint){low, low + size, mix(mix(1, low), size), .users = 1};
    return footprint;
}

static void add_block(Footprint *whole, int64_t start, int64_t count, int64_t stride,
                      Footprint *part) {
    if (whole && make_series(&whole->blocks[whole->count].series, start, count, stride, part)) {
        footprint_use(part);
        whole->count++;
    }
}

static int by_first_byte(const void *left, const void *right) {
    int64_t one = ((const Block *)left)->series.low, other = ((const Block *)right)->series.low;
    return (one > other) - (one < other);
}

static Footprint *finish(Footprint *whole) {
    if (!whole || !whole->count)
        return free(whole), NULL;
    qsort(whole->blocks, whole->count, sizeof(Block), by_first_byte);
    whole->low = whole->high = whole->blocks->series.low;
    for (Block *block = whole->blocks; block < whole->blocks + whole->count; block++) {
        if (block->series.high > whole->high)
            whole->high = block->series.high;
        block->reach = whole->high;
        whole->hash = hash_series(whole->hash, &block->series, 0);
    }
    if (whole->count > 1 || !is_solid(&whole->blocks->series))
        return whole;
    Footprint *simpler = solid(whole->low, whole->high - whole->low);
    footprint_release(whole);
    return simpler;
}

/* Takes over the part. */
static Footprint *repeat(Footprint *part, int64_t start, int64_t count, int64_t stride) {
    Footprint *whole = allocate(1);
    add_block(whole, start, count, stride, part);
    footprint_release(part);
    return finish(whole);
}

/* The numbers are: how many blocks, their lengths or the one that all have, and their places. */
static Footprint *list_blocks(const Contents *contents, Combiner combiner, int nesting) {
    bool one_length = combiner == INDEXED_BLOCK || combiner == HINDEXED_BLOCK;
    bool in_elements = combiner == INDEXED || combiner == INDEXED_BLOCK;
    int64_t count = contents->numbers[0], extent = 0;
    const int64_t *lengths = contents->numbers + 1, *places = lengths + (one_length ? 1 : count);
    if (places + count > contents->numbers + contents->number_count)
        return NULL;
    if (count > MAX_BLOCKS)
        count = MAX_BLOCKS;
    Footprint *whole = allocate(count), *part = NULL;
    for (int64_t at = 0; at < count; at++) {
        if (!at || (combiner == STRUCT && part_of(contents, at) != part_of(contents, at - 1))) {
            footprint_release(part);
            part = describe(part_of(contents, at), &extent, nesting);
        }
        int64_t start = places[at] * (in_elements ? extent : 1);
        add_block(whole, start, lengths[one_length ? 0 : at], extent, part);
    }
    footprint_release(part);
    return finish(whole);
}

/* The order follows the sizes, except in the form with large counts. */
static Footprint *cut_subarray(const Contents *contents, Footprint *part, int64_t stride) {
    int64_t dimensions = contents->numbers[0];
    const int64_t *sizes = contents->numbers + (contents->large ? 2 : 1);
    const int64_t *lengths = sizes + dimensions, *starts = lengths + dimensions;
    int order = contents->large ? contents->numbers[1] : starts[dimensions];
    for (int64_t step = 0; step < dimensions; step++) {
        int64_t at = order == NUMBERS[abi.family].fortran_order ? step : dimensions - 1 - step;
        part = repeat(part, starts[at] * stride, lengths[at], stride);
        stride *= sizes[at];
    }
    return part;
}

static Footprint *describe_derived(const Contents *contents, int nesting) {
    const int64_t *numbers = contents->numbers;
    int64_t extent = 0;
    Combiner combiner = 0;
    while (combiner < OTHER_COMBINER && NUMBERS[abi.family].combiners[combiner] != contents->combiner)
        combiner++;
    if (combiner == OTHER_COMBINER)
        return NULL;
    if (INDEXED <= combiner && combiner <= STRUCT)
        return list_blocks(contents, combiner, nesting);
    Footprint *part = describe(part_of(contents, 0), &extent, nesting);
    switch (combiner) {
    case CONTIGUOUS:
        return repeat(part, 0, numbers[0], extent);
    case VECTOR:
        return repeat(repeat(part, 0, numbers[1], extent), 0, numbers[0], numbers[2] * extent);
    case HVECTOR:
        return repeat(repeat(part, 0, numbers[1], extent), 0, numbers[0], numbers[2]);
    case SUBARRAY:
        return cut_subarray(contents, part, extent);
    default:
        return part;
    }
}

static Footprint *describe(word handle, int64_t *extent, int nesting) {
    Contents contents;
    int64_t bound, low, span, size = size_of_type(handle);
    if (size <= 0 || !ASK(Type_get_extent_x, handle, AT(bound), (word)extent) ||
        !ASK(Type_get_true_extent_x, handle, AT(low), AT(span)))
        return NULL;
    if (nesting > MAX_NESTING || !read_contents(handle, &contents))
        return NULL;
    Footprint *footprint = NULL;
    if (contents.part_count)
        footprint = describe_derived(&contents, nesting + 1);
    else if (size == span)
        footprint = solid(low, size);
    free_contents(&contents);
    return footprint;
}

Footprint *footprint_of(word handle, int64_t *extent) { return describe(handle, extent, 0); }

/* Searching */

static Series moved(Series series, int64_t distance) {
    series.start += distance;
    series.low += distance;
    series.high += distance;
    return series;
}

static Series copy_at(const Series *series, int64_t index) {
    int64_t start = series->start + index * series->stride;
    return (Series){start, 1, 0, series->part, start + series->part->low, start + series->part->high};
}

static int first_block_beyond(const Footprint *footprint, int64_t place) {
    int first = 0, last = footprint->count;
    while (first < last) {
        int middle = (first + last) / 2;
        if (footprint->blocks[middle].reach > place)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* Takes the one apart, within the bounds of the other, down to solid pieces; and then the other. */
static bool search(Series one, const Series *other, int *steps) {
    if (--*steps < 0 || one.high <= other->low || other->high <= one.low)
        return false;
    if (is_solid(&one))
        return is_solid(other) || search(*other, &one, steps);
    if (one.count > 1) {
        int64_t gap = other->low - (one.start + one.part->high);
        for (int64_t at = gap < 0 ? 0 : gap / one.stride + 1; at < one.count && *steps > 0; at++) {
            Series copy = copy_at(&one, at);
            if (copy.low >= other->high)
                break;
            if (search(copy, other, steps))
                return true;
        }
        return false;
    }
    int first = first_block_beyond(one.part, other->low - one.start);
    for (int at = first; at < one.part->count && *steps > 0; at++) {
        Series block = moved(one.part->blocks[at].series, one.start);
        if (block.low >= other->high)
            break;
        if (search(block, other, steps))
            return true;
    }
    return false;
}

/* A halo exchange asks the same in every step. The lock guards the answers. */
SELDOM bool series_overlap(const Series *one, const Series *other) {
    static Table answers; /* 1 for no, 2 for yes */
    word key = hash_series(hash_series(0, one, one->start), other, one->start);
    word answer = table_get(&answers, key);
    if (!answer) {
        answer = 1 + search(*one, other, &(int){MAX_STEPS});
        if (answers.count >= MAX_ANSWERS)
            table_clear(&answers);
        table_put(&answers, key, answer);
    }
    return answer == 2;
}

bool visit_bytes(const Series *series, Visitor *visit, void *state) {
    if (is_solid(series))
        return visit(series->low, series->high - series->low, state);
    for (int64_t index = 0; index < series->count; index++) {
        Series copy = copy_at(series, index);
        if (is_solid(&copy) && !visit_bytes(&copy, visit, state))
            return false;
        for (int at = 0; at < copy.part->count; at++) {
            Series block = moved(copy.part->blocks[at].series, copy.start);
            if (!visit_bytes(&block, visit, state))
                return false;
        }
    }
    return true;
}
