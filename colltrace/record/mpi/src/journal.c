#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "config.h"
#include "files.h"
#include "warning.h"

enum { POPULATE_WRITE = 23 }; /* of madvise, since Linux 5.14 */
/* Multiples of any page size. The reserve stays zero until a Cut or a CLOSE needs it. */
enum { MIN_WINDOW = 1 << 16, MAX_WINDOW = 1 << 18, RESERVE = 1 << 11 };

__thread Thread thread;
Journal journal;

static atomic_bool locked;
static File file = {.fd = -1};
static size_t rotate_at;
static bool unsynced;
static void (*write_opening)(void);

/* The part of the file that is being filled: a mapping, or else a buffer written at `unlock`. */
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
    if (!file.mappable &&
        !file_write(&file, window.flushed, offset_of(window.flushed), offset_of(window.next)))
        return false;
    window.flushed = window.next;
    return unsynced = true;
}

static void drop_window(void) {
    if (window.first)
        munmap(window.first, offset_of(window.end) - window.offset + RESERVE);
    memset(&window, 0, sizeof window);
}

static bool open_window(size_t offset) {
    size_t size = offset < MAX_WINDOW ? MIN_WINDOW : MAX_WINDOW;
    if (!file_allocate(&file, offset + size + RESERVE))
        return false;
    int flags = file.mappable ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    Slot *first = mmap(NULL, size + RESERVE, PROT_READ | PROT_WRITE, flags,
                       file.mappable ? file.fd : -1, file.mappable ? offset : 0);
    if (first == MAP_FAILED)
        return false;
    madvise(first, size, POPULATE_WRITE); /* cheaper than a fault for each page; may be refused */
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

/* The word that holds the check goes last, so that a kill tears no slot that looks whole. */
static inline void put(Slot slot) {
    if (window.next == window.end && !advance())
        return;
    Slot *place = window.next++;
    place->time_ns = slot.time_ns;
    place->call = slot.call;
    place->value = slot.value;
    __atomic_store_n(&place->rest, slot.rest, __ATOMIC_RELEASE);
}

void write_event(int kind, word time_ns, word call, word value, uint32_t ref, int detail) {
    word check = (time_ns + call + value + ref + detail + (kind << 8)) % CHECK_MODULUS + 1;
    put((Slot){time_ns, call, value, ref | (word)detail << 32 | (word)kind << 40 | check << 48});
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

SELDOM void journal_rotate(void) {
    File next;
    if (!journal.unmanaged)
        remove_old_segment(journal.segment);
    if (!create_segment(&next, journal.segment, MIN_WINDOW + RESERVE))
        return fail("cannot start a journal segment");
    end_segment(NULL);
    file = next;
    if (!open_window(0))
        return fail("cannot map the journal");
    journal.open = true;
    Header header = {MAGIC, FORMAT_VERSION};
    memcpy(window.next++, &header, sizeof header);
    write_opening();
    if (!flush() || !publish_segment(journal.segment++))
        return fail("cannot start a journal segment");
    /* Leave room for the call that crosses the limit, but always get somewhere. */
    rotate_at = config.segment_bytes - (1 << 13);
    if (rotate_at < 2 * offset_of(window.next))
        rotate_at = 2 * offset_of(window.next);
}

void journal_begin(void (*opening)(void)) {
    write_opening = opening;
    journal_rotate();
}

void journal_abandon(void) {
    journal.open = false;
    drop_window();
    file_close(&file, 0);
    locked = false;
}

void journal_sync(void) {
    lock();
    int fd = unsynced && !file.local ? fcntl(file.fd, F_DUPFD_CLOEXEC, 0) : -1;
    unsynced = false;
    unlock();
    if (fd >= 0) {
        fdatasync(fd);
        close(fd);
    }
}

static bool acquire(unsigned max_tries) {
    thread.locking = true;
    for (unsigned tries = 1; atomic_exchange_explicit(&locked, true, memory_order_acquire);) {
        if (tries++ == max_tries)
            return thread.locking = false;
        if (tries > 200)
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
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
    if (!(file.mappable && file.local) && !flush())
        fail("cannot write the journal");
    atomic_store_explicit(&locked, false, memory_order_release);
    thread.locking = false;
}
