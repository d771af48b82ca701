/* Uploads a segment to $COLLTRACE_DIR as the library does, in 600 pieces of one numbered slot. */

#include <assert.h>

#include "config.h"
#include "files.h"
#include "layout.h"
#include "uploads.h"

int main(void) {
    static Slot slots[601];
    assert(read_config() && make_folders() && claim_name("rank"));
    assert(upload_piece(0, slots, 0, sizeof(Slot)));
    for (size_t at = 1; at <= 600; at++) {
        slots[at].call = at;
        Upload upload = plan_upload(0, 0, at * sizeof(Slot), (at + 1) * sizeof(Slot));
        assert(carry_out_upload(&upload, (char *)slots + upload.start));
    }
    return 0;
}
