#include "uploads.h"

#include "files.h"

enum { MERGED = 16, MAX_PIECES = 8 * MERGED };

static Upload pieces[MAX_PIECES]; /* end to end, oldest first, so that levels never rise */
static int count;

static bool continues_pieces(unsigned number, size_t oldest, size_t start) {
    const Upload *last = &pieces[count - 1];
    return last->number == number && last->end == start && pieces[0].start >= oldest;
}

Upload plan_upload(unsigned number, size_t oldest, size_t start, size_t end) {
    if (count == MAX_PIECES || (count && !continues_pieces(number, oldest, start)))
        count = 0;
    Upload upload = {number, start, end};
    for (int first = count - (MERGED - 1); first >= 0; first -= MERGED - 1) {
        if (pieces[first].level != upload.level)
            break;
        upload = (Upload){number, pieces[first].start, end, count - first, upload.level + 1};
    }
    return upload;
}

bool carry_out_upload(const Upload *upload, const void *data) {
    if (!upload_piece(upload->number, data, upload->start, upload->end))
        return false;
    for (int removed = 0; removed < upload->replaced; removed++) {
        count--;
        remove_piece(upload->number, pieces[count].start, pieces[count].end);
    }
    pieces[count++] = *upload;
    return true;
}
