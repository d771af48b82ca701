#include "host.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "ending.h"
#include "framework.h"
#include "journal.h"
#include "library.h"
#include "process.h"
#include "python.h"
#include "ranks.h"

/* Of the job's memory, while Python does not come for them: it may be frozen under the GIL. */
enum { FIRST_WAITING_SLOTS = 1 << 10, MAX_WAITING_SLOTS = 1 << 21 };

Host host;

static void *listener; /* in Python: it takes what waits, or starts to look after our own journal */
static bool has_begun, python_has_begun;
static void (*on_tick)(void);
static __thread uint32_t offered; /* the signature of a captured call, until Python takes it */
static struct {
    Slot *slots;
    size_t taken, count, capacity;
} waiting;

static bool grow_waiting(void) {
    size_t capacity = waiting.capacity ? 2 * waiting.capacity : FIRST_WAITING_SLOTS;
    Slot *slots = NULL;
    if (capacity <= MAX_WAITING_SLOTS)
        slots = realloc(waiting.slots, capacity * sizeof *slots);
    if (!slots)
        return false;
    waiting.slots = slots;
    waiting.capacity = capacity;
    return true;
}

static void keep_slot(Slot slot) {
    if (!journal.open)
        return;
    if (waiting.count < waiting.capacity || grow_waiting())
        waiting.slots[waiting.count++] = slot;
    else
        journal_cut("Python did not take the calls that NCCL reported");
}

/* A line for Python, which puts its fields into torch's Process record. */
static void tell_python(const char *name, const char *value) {
    Text text = {0};
    begin_record(&text, "plugin");
    field_string(&text, name, value);
    write_record(&text);
}

static void begin_relay(void) {
    host.relays = true;
    clock_begin();
    read_config(); /* for the depth of stacks */
    journal_divert(keep_slot);
    tell_python("version", nccl.version);
}

static void begin_own_journal(const Creation *creation) {
    launch = place_in_job(creation);
    if (!process_begin())
        return;
    watch_process(on_tick);
    watch_crashes();
    if (listener)
        python_run_soon(listener);
}

void host_join(const Creation *creation, int lowest, int places, void (*tick)(void)) {
    if (has_begun || !given_folder()) {
        if (places > 1 && journal.open && !host.relays)
            note_more_gpus(creation, lowest, places);
        return;
    }
    has_begun = true;
    on_tick = tick;
    snprintf(nccl.version, sizeof nccl.version, "v%d", creation->version);
    if (host.torch_is_recorded)
        begin_relay();
    else
        begin_own_journal(creation);
}

void host_add_limit(const char *limit) {
    static Table told;
    if (table_get(&told, (word)limit))
        return;
    table_put(&told, (word)limit, true);
    if (host.relays)
        tell_python("limit", limit);
    else
        process_add_limit(limit);
}

uint32_t host_python_stack(void) {
    if (!python_has_begun && !host.relays && listener) { /* the main thread may be blocked */
        python_has_begun = true;
        python_run(listener);
    }
    return python_stack();
}

void host_flush(void) {
    if (host.relays && listener)
        python_run(listener);
}

bool host_hand_over(uint32_t signature) {
    offered = signature;
    host_flush();
    bool is_taken = !offered;
    offered = 0;
    return is_taken;
}

/* A child of a process that has no communicator yet may become a rank of its own. */
static void leave_to_parent(void) {
    journal_abandon();
    host.torch_is_recorded = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, leave_to_parent);
}

/* Called with the GIL. NULL: Python is ending. False if it does not export its C API. */
EXPORT bool colltrace_nccl_listen(void *callable) {
    bool is_usable = python_find();
    lock();
    listener = is_usable ? callable : NULL;
    host.has_python = listener;
    unlock();
    return is_usable;
}

/* Torch's recording has begun. False if the plugin has a journal of its own, or has stopped. */
EXPORT bool colltrace_nccl_relay(void) {
    lock();
    host.torch_is_recorded = true;
    bool relays = !has_begun || (host.relays && journal.open);
    unlock();
    return relays;
}

/* Moves slots that wait to `into`, and gives their number; -1 once recording has stopped. */
EXPORT int colltrace_nccl_take(Slot *into, int room) {
    lock();
    size_t count = waiting.count - waiting.taken;
    if (count > (size_t)room)
        count = room;
    if (count)
        memcpy(into, waiting.slots + waiting.taken, count * sizeof *into);
    waiting.taken += count;
    if (waiting.taken == waiting.count)
        waiting.taken = waiting.count = 0;
    bool has_stopped = !count && host.relays && !journal.open;
    unlock();
    return has_stopped ? -1 : (int)count;
}

/* The signature of the call that this thread is capturing, or 0. It is Python's from now on. */
EXPORT uint32_t colltrace_nccl_take_captured(void) {
    uint32_t signature = offered;
    offered = 0;
    return signature;
}

/* With `anew`, all is defined again before its next use, so that Python may forget it. */
EXPORT void colltrace_nccl_tick(bool anew) {
    lock();
    if (host.relays && journal.open) {
        journal.segment += anew;
        on_tick();
    }
    unlock();
}
