#include "narrow.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "journal.h"
#include "shapes.h"

enum { INVALID_COUNT = 2 };
static const char ARRAYS[] = "vdVD";

/* By request. MPI may read them until it completes, which is before its handle is given again. */
static Table arrays_in_use;

static bool fits(int64_t count) { return INT_MIN <= count && count <= INT_MAX; }

static bool narrow_arrays(Call *call, Blocks blocks, int *room) {
    for (const char *letter = ARRAYS; *letter; letter++) {
        int length = strchr("vd", *letter) ? blocks.sent : blocks.received;
        if (!ARGUMENT(call, *letter) || length == IGNORED)
            continue;
        for (int at = 0; at < length; at++) {
            if (!fits(count_at(call, *letter, at)))
                return false;
            room[at] = count_at(call, *letter, at);
        }
        ARGUMENT(call, *letter) = (word)room;
        room += length;
    }
    return true;
}

static void keep_until_reused(word request, int *arrays) {
    lock();
    free(table_find(&arrays_in_use, request));
    table_put(&arrays_in_use, request, (word)arrays);
    unlock();
}

SELDOM int forward_narrowed(Call *call, Function function) {
    if (!fits(ARGUMENT(call, 'a')) || !fits(ARGUMENT(call, 'c')) || !fits(ARGUMENT(call, 'C')))
        return INVALID_COUNT;
    if (!HAS(call, 'v') && !HAS(call, 'V'))
        return invoke(function, call->arguments);
    Shape shape;
    if (!abi.known)
        return INVALID_COUNT;
    if (HANDLE(call, 'm') == abi.null_comm || !shape_of(HANDLE(call, 'm'), &shape))
        return invoke(function, call->arguments); /* which refuses it */
    Call narrow = *call;
    Blocks blocks = blocks_of(call, &shape);
    int *arrays = calloc(2 * (abs(blocks.sent) + abs(blocks.received)) + 1, sizeof *arrays);
    bool narrowed = arrays && narrow_arrays(&narrow, blocks, arrays);
    int result = narrowed ? invoke(function, narrow.arguments) : INVALID_COUNT;
    if (result == SUCCESS && HAS(call, 'q'))
        keep_until_reused(handle_at(ARGUMENT(call, 'q')), arrays);
    else
        free(arrays);
    return result;
}
