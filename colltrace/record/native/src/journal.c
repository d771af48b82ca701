#include "journal.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cancellation.h"
#include "config.h"
#include "files.h"
#include "mounts.h"
#include "uploads.h"
#include "warning.h"

enum { POPULATE_WRITE = 23 }; /* of madvise, since Linux 5.14 */
/* Multiples of any page size. The reserve stays zero until a Cut or a CLOSE needs it. */
enum { MIN_WINDOW = 1 << 16, MAX_WINDOW = 1 << 18, RESERVE = 1 << 11 };
enum { ROOM_FOR_A_CALL = 1 << 13, UPLOAD_EVERY_S = 2 };

__thread Thread thread;
Journal journal;

static atomic_bool locked;
static Mount mount;
static File file; /* on an object store, it has no descriptor */
static size_t rotate_at;
static bool unsynced;
static void (*write_opening)(void);
static void (*diversion)(Slot slot);

/* The part of the segment that is being filled. It is a mapping of the file where that is safe,
 * and else a buffer: one that is written at `unlock`, or for an object store every few seconds. */
static struct {
    Slot *first, *flushed, *next, *end;
    size_t offset;
} window;

static size_t offset_of(const Slot *slot) {
    return window.offset + (slot - window.first) * sizeof *slot;
}

SELDOM static bool flush(void) {
    if (window.flushed == window.next)
        return true;
    size_t start = offset_of(window.flushed), end = offset_of(window.next);
    if (mount == OBJECT_STORE) {
        if (!upload_piece(file.number, window.flushed, start, end))
            return false;
    } else if (mount != MAPPABLE && !file_write(&file, window.flushed, start, end)) {
        return false;
    }
    window.flushed = window.next;
    return unsynced = true;
}

static void drop_window(void) {
    if (window.first)
        munmap(window.first, offset_of(window.end) - window.offset + RESERVE);
    memset(&window, 0, sizeof window);
}

static Slot *map_window(size_t offset, size_t size) {
    int access = PROT_READ | PROT_WRITE;
    if (mount != OBJECT_STORE && !file_allocate(&file, offset + size))
        return MAP_FAILED;
    if (mount == MAPPABLE)
        return mmap(NULL, size, access, MAP_SHARED, file_descriptor(&file), offset);
    return mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool open_window(size_t offset) {
    size_t size = offset < MAX_WINDOW ? MIN_WINDOW : MAX_WINDOW;
    if (mount == OBJECT_STORE) /* more than all of it, so that the job waits for no upload */
        size = 4 * (config.segment_bytes / MIN_WINDOW) * MIN_WINDOW;
    Slot *first = map_window(offset, size + RESERVE);
    if (first == MAP_FAILED)
        return false;
    madvise(first, size + RESERVE, MADV_DONTFORK);
    if (mount != OBJECT_STORE)
        madvise(first, size, POPULATE_WRITE); /* cheaper than a fault for each page */
    drop_window();
    window.first = window.flushed = window.next = first;
    window.end = first + size / sizeof *first;
    window.offset = offset;
    return true;
}

SELDOM static void fail(const char *what) {
    char reason[160];
    snprintf(reason, sizeof reason, "%s: %s", what, strerror(errno));
    journal_cut(reason);
}

SELDOM static bool advance(void) {
    static bool failing;
    if (failing || !window.first)
        return false;
    if (flush() && open_window(offset_of(window.end)))
        return true;
    failing = true;
    fail("cannot extend the journal");
    return false;
}

static inline void put(Slot slot) {
    if (window.next != window.end || advance())
        store_slot(window.next++, slot);
    else if (diversion)
        diversion(slot);
}

void write_event(int kind, word time_ns, word call, word value, uint32_t ref, int detail) {
    put(event_slot(kind, time_ns, call, value, ref, detail));
    journal.last_event_ns = time_ns;
}

void write_slots(const Slot *slots, size_t count) {
    for (size_t at = 0; at < count; at++) {
        Slot slot;
        memcpy(&slot, slots + at, sizeof slot);
        if ((uint8_t)(slot.rest >> 40) == STEP)
            journal.step = slot.value;
        put(slot);
    }
}

/* A newline goes before the line and at least one after it. */
void write_line(const char *line) {
    size_t left = strlen(line);
    for (size_t start = 1, taken = 0;; start = 0) {
        union {
            Slot slot;
            char text[sizeof(Slot)];
            uint16_t words[sizeof(Slot) / 2];
        } piece;
        taken = left < TEXT_SIZE - start ? left : TEXT_SIZE - start;
        memset(&piece, '\n', sizeof piece);
        memcpy(piece.text + start, line, taken);
        piece.text[TEXT_SIZE] = (char)TEXT;
        unsigned sum = 0;
        for (size_t at = 0; at < LENGTH(piece.words) - 1; at++)
            sum += piece.words[at];
        piece.words[LENGTH(piece.words) - 1] = sum % CHECK_MODULUS + 1;
        put(piece.slot);
        if (start + taken < TEXT_SIZE)
            return;
        line += taken;
        left -= taken;
    }
}

void write_record(Text *text) {
    text_add(text, "}");
    if (text->broken)
        journal_cut("out of memory");
    else
        write_line(text->data);
    text_free(text);
}

static void end_segment(const char *cut_reason) {
    if (window.first) {
        window.end += RESERVE / sizeof(Slot);
        if (cut_reason) {
            char line[RESERVE / 2];
            Text text = {line, 0, sizeof line, true, false};
            begin_record(&text, "cut");
            field_number(&text, "time_ns", now_ns());
            field_string(&text, "reason", cut_reason);
            text_add(&text, "}");
            write_line("\n"); /* the line before may be torn */
            write_line(line);
        }
        write_event(CLOSE, now_ns(), 0, 0, 0, 0);
        window.end -= RESERVE / sizeof(Slot);
        flush();
    }
    /* Where not even the last words could be written, the journal reads as cut short. */
    size_t size = offset_of(window.flushed);
    drop_window();
    file_close(&file, size);
}

void journal_close(void) {
    journal.open = false;
    end_segment(NULL);
}

void journal_cut(const char *reason) {
    warn_once("recording stopped, and the job runs on: %s", reason);
    journal.open = false;
    end_segment(reason);
}

/* Ends the open segment, if there is one, once it is clear that another file can be made. */
static bool start_segment(void) {
    File next = {.number = journal.segment};
    if (mount == OBJECT_STORE ? !flush() : !file_create(&next, next.number, MIN_WINDOW + RESERVE))
        return false;
    end_segment(NULL);
    file = next;
    if (!open_window(0))
        return false;
    journal.open = true;
    Header header = {MAGIC, FORMAT_VERSION};
    memcpy(window.next++, &header, sizeof header);
    write_opening();
    if (!flush() || (mount != OBJECT_STORE && !file_publish(&file)))
        return false;
    file.published = true;
    journal.segment++;
    /* Leave room for the call that crosses the limit, but always get somewhere. */
    rotate_at = config.segment_bytes - ROOM_FOR_A_CALL;
    if (rotate_at < 2 * offset_of(window.next))
        rotate_at = 2 * offset_of(window.next);
    return true;
}

/* A job that has used up its descriptors may get some back, and the open segment needs none. */
static bool can_go_on_in_segment(void) {
    bool lacks_descriptors = errno == EMFILE || errno == ENFILE;
    return lacks_descriptors && file.published && rotate_at < config.cap_bytes;
}

SELDOM void journal_rotate(void) {
    if (!journal.unmanaged)
        remove_old_segment(journal.segment);
    if (start_segment())
        return;
    if (can_go_on_in_segment())
        rotate_at += MIN_WINDOW;
    else
        fail("cannot start a journal segment");
}

/* How a mount says that it cannot rename a file, or write to one twice. */
static bool is_unsupported(int error) {
    return error == ENOSYS || error == EOPNOTSUPP || error == EPERM || error == EINVAL ||
           error == EXDEV || error == ESPIPE;
}

void journal_begin(void (*opening)(void)) {
    write_opening = opening;
    mount = mount_of(config.folder);
    if (start_segment())
        return;
    if (mount != OBJECT_STORE && is_unsupported(errno)) {
        drop_window();
        file_discard(&file);
        mount = OBJECT_STORE;
        if (start_segment())
            return;
    }
    fail("cannot start a journal segment");
}

void journal_divert(void (*take)(Slot slot)) {
    diversion = take;
    journal.segment = 1;
    journal.open = true;
}

void journal_abandon(void) {
    journal.open = false;
    memset(&window, 0, sizeof window); /* a child does not inherit its memory */
    file_close(&file, 0);
    locked = false;
}

void journal_save(void) {
    if (mount == OBJECT_STORE)
        flush();
}

/* From a copy, while the job writes on. What fails goes with the next piece. */
static void upload_news(void) {
    static word last_ns;
    lock();
    if (window.flushed == window.next || now_ns() - last_ns < (word)UPLOAD_EVERY_S * SECOND)
        return unlock();
    last_ns = now_ns();
    Upload upload =
        plan_upload(file.number, window.offset, offset_of(window.flushed), offset_of(window.next));
    size_t size = upload.end - upload.start;
    void *copy = malloc(size);
    if (copy)
        memcpy(copy, (const char *)window.next - size, size);
    unlock();
    bool uploaded = copy && carry_out_upload(&upload, copy);
    free(copy);
    lock();
    bool is_open = window.first && file.number == upload.number;
    if (uploaded && is_open && offset_of(window.flushed) < upload.end)
        window.flushed = window.first + (upload.end - window.offset) / sizeof(Slot);
    unlock();
}

/* Without the lock, as it takes a round trip. Should the job get the number for a file of its own
 * meanwhile, syncing that does no harm, unlike closing a duplicate. */
static void sync_file(void) {
    lock();
    int fd = unsynced ? file_descriptor(&file) : -1;
    unsynced = false;
    unlock();
    if (fd >= 0)
        fdatasync(fd);
}

void journal_share(void) {
    if (mount == OBJECT_STORE)
        upload_news();
    else if (mount == NETWORK)
        sync_file();
}

__attribute__((noinline)) static void pause_briefly(void) {
    WITHOUT_CANCELLATION;
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

static bool acquire(unsigned max_tries) {
    thread.locking = true;
    for (unsigned tries = 1; atomic_exchange_explicit(&locked, true, memory_order_acquire);) {
        if (tries++ == max_tries)
            return thread.locking = false;
        if (tries > 200)
            pause_briefly();
        else if (tries > 100)
            sched_yield();
    }
    return true;
}

void lock(void) {
    acquire(0);
    if (offset_of(window.next) > rotate_at && journal.open)
        journal_rotate();
}

bool lock_in_handler(void) { return !thread.locking && acquire(2000); }

void unlock(void) {
    if ((mount == LOCAL || mount == NETWORK) && !flush())
        fail("cannot write the journal");
    atomic_store_explicit(&locked, false, memory_order_release);
    thread.locking = false;
}
