/* The pieces that a segment has gained on an object store while the job runs.
 *
 * A hung job adds one every few seconds for hours. So that they stay few, every sixteenth holds the
 * fifteen before it as well, which are then removed; and so again for those larger ones.
 */
#pragma once

#include "table.h"

/* The bytes from `start` to `end` of a segment. */
typedef struct {
    unsigned number;
    size_t start, end;
    int replaced; /* how many of the newest pieces it holds too */
    int level;    /* how often it has been merged */
} Upload;

/* `start` to `end` is new. Earlier bytes are at hand from `oldest` on. Only one thread uploads. */
Upload plan_upload(unsigned number, size_t oldest, size_t start, size_t end);
bool carry_out_upload(const Upload *upload, const void *data);
