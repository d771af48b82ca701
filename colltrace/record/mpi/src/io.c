/* MPI-IO. A file's collectives keep an order of their own, which other threads and non-blocking
 * calls may interleave with their communicator's. So each file is a group of the same members. */

#include "calls.h"
#include "collectives.h"
#include "recorders.h"

/* A file's handle is a pointer, also where other handles are ints. */
static Table by_handle;

static word file_at(word address) { return address ? *(const word *)address : 0; }

int record_file_open(Call *call) {
    Comm *file;
    int result = perform_attach(call, "file", &file);
    if (file)
        table_put(&by_handle, file_at(ARGUMENT(call, 'H')), (word)file);
    return result;
}

int record_file_collective(Call *call) {
    Comm *file = finalized ? NULL : comm_use(table_find(&by_handle, ARGUMENT(call, 'F')));
    if (!file)
        return pass_unrecorded(call);
    Refusal refusal = {""};
    Signature signature = signature_for(call, file);
    if (HAS(call, 't')) {
        signature.in = side_of(call, false, 1, &refusal);
        signature.uneven = true;
    }
    int result = perform(call, &signature, 1, &refusal);
    comm_release(file);
    return result;
}

int record_file_close(Call *call) {
    word handle = file_at(ARGUMENT(call, 'H'));
    Comm *file = finalized ? NULL : table_find(&by_handle, handle);
    if (!file)
        return pass_unrecorded(call);
    table_remove(&by_handle, handle); /* another thread may get the handle before this returns */
    int result = perform_on(call, file);
    comm_release(file);
    return result;
}
