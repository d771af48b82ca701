#include "sends.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "config.h"
#include "datatypes.h"
#include "journal.h"
#include "warning.h"

enum { CHUNK_SIZE = 1 << 16, MAX_PIECES = 1024 }; /* as many as one system call takes */

/* The kernel copies the data, as it may be on a GPU or unmapped by now, and must not fault. */
typedef struct {
    struct iovec pieces[MAX_PIECES];
    int count;
    int64_t size;
    word hash;
    char chunk[CHUNK_SIZE];
} Reader;

static bool read_pieces(Reader *reader) {
    struct iovec chunk = {reader->chunk, reader->size};
    ssize_t got = process_vm_readv(getpid(), &chunk, 1, reader->pieces, reader->count, 0);
    if (got != reader->size)
        return false;
    reader->hash = hash_bytes(reader->hash, reader->chunk, got);
    reader->count = reader->size = 0;
    return true;
}

static bool add_piece(int64_t start, int64_t size, void *state) {
    Reader *reader = state;
    for (int64_t taken; size > 0; start += taken, size -= taken) {
        taken = size < CHUNK_SIZE - reader->size ? size : CHUNK_SIZE - reader->size;
        reader->pieces[reader->count++] = (struct iovec){(void *)start, taken};
        reader->size += taken;
        bool is_full = reader->count == MAX_PIECES || reader->size == CHUNK_SIZE;
        if (is_full && !read_pieces(reader))
            return false;
    }
    return true;
}

/* Gives 0, or the reason why the bytes could not be read. */
SELDOM static int hash_series(Series bytes, word *hash) {
    int before = errno, error = ENOMEM;
    footprint_use(bytes.part);
    unlock();
    Reader *reader = malloc(sizeof *reader);
    if (reader) {
        reader->count = reader->size = reader->hash = 0;
        errno = EFAULT; /* which a read that ends early does not set */
        error = visit_bytes(&bytes, add_piece, reader) && read_pieces(reader) ? 0 : errno;
        *hash = reader->hash;
    }
    free(reader);
    lock();
    footprint_release(bytes.part);
    errno = before;
    return error;
}

/* How many blocks at `b` the call only reads. */
static int blocks_sent(const Call *call, const Comm *comm) {
    const Shape *shape = &comm->shape;
    if (HAS(call, 'p')) {
        bool replaces = HAS(call, 'P') && !HAS(call, 'B');
        return !replaces && INT(call, 'p') != abi.proc_null;
    }
    if (call->api->op == BROADCAST)
        return INT(call, 'r') == (shape->remote_size ? abi.root : shape->rank);
    if (call->api->op > NEIGHBOR_ALL_TO_ALL || !HAS(call, 'c') || is_in_place(call))
        return 0;
    bool only_receives = call->api->op == REDUCE && shape->remote_size && INT(call, 'r') < 0;
    return only_receives ? 0 : blocks_of(call, shape).sent;
}

void send_prepare(Send *send, const Call *call, const Comm *comm) {
    int blocks = config.check_sends && comm && HAS(call, 'b') ? blocks_sent(call, comm) : 0;
    send->watched = false;
    if (blocks > 0 && buffer_of(call, 'b', blocks, &send->bytes))
        footprint_use(send->bytes.part);
    else
        send->bytes.part = NULL;
}

void send_begin(Send *send) {
    if (!send->bytes.part)
        return;
    int error = hash_series(send->bytes, &send->hash);
    send->watched = !error;
    if (error && error != EFAULT)
        warn_once("cannot check the data of sends: process_vm_readv: %s", strerror(error));
}

bool send_has_changed(Send send) {
    word hash;
    int error = hash_series(send.bytes, &hash);
    return error ? error == EFAULT : hash != send.hash;
}
