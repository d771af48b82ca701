/* What the library copies from colltrace/format, where it is explained. A test compares the two. */
#pragma once

#include "../../slot.h"
#include "table.h"

#define MAGIC "colltrace journal\n"

enum { FORMAT_VERSION = 1, TEXT_SIZE = 29 };
enum { ANY = -1, MAX_RANKS = 1 << 20 };

/* The kinds of slot, and the details of a WAIT, DONE, PENDING, FAILED, RELEASE and BUFFER. */
enum {
    CALL = 1, WAIT, DONE, FAILED, POLL, RELEASE, REQUEST,
    STEP = 9, HEARTBEAT = 13, CLOSE = 14, PENDING = 15, BUFFER = 24, CLAIM = 25, TEXT = 255,
};
enum { WAIT_THIS, WAIT_ANY };
enum { UPPER_BOUND = 1, ENQUEUED };
enum { UNREACHED = 1, REACHED };
enum { BROKEN = 0, REFUSED = 2 };
enum { HANDED_OVER = 1, FREED, CANCELLED };
enum { OVERLAPS, CHANGED };

typedef struct {
    char magic[28];
    uint32_t version;
} Header;
