#include "samples.h"

#include <pthread.h>
#include <time.h>

#include "callers.h"
#include "cancellation.h"
#include "modules.h"
#include "snapshots.h"
#include "stacks.h"

enum { STALL_NS = SECOND / 10 * 9 }; /* as in ../../watchdog.py */
/* The pause between samples grows with the stall, so that long work does not fill the trace. */
enum { SAMPLES_IN_A_STALL = 4, MAX_PAUSE_S = 10 };
enum { MAX_FORK_DELAY_MS = 300 };

static atomic_bool sampling;
static atomic_int forks;

/* A child is to inherit neither the loader's lock, which unwinding takes, nor a signal's handler. */
static void before_fork(void) {
    WITHOUT_CANCELLATION;
    forks++;
    for (int waited = 0; sampling && waited < MAX_FORK_DELAY_MS; waited++)
        nanosleep(&(struct timespec){.tv_nsec = SECOND / 1000}, NULL);
}

static void after_fork(void) { forks--; }

static void in_child(void) { sampling = false; }

void samples_begin(void) { pthread_atfork(before_fork, after_fork, in_child); }

/* It is not kept, since the room for that is the call sites'. */
static uint32_t write_stack(const Trail *trail) {
    Text text = {0};
    uint32_t ref = reserve_stack_ref();
    begin_record(&text, "stack");
    field_number(&text, "ref", ref);
    field(&text, "frames");
    text_add(&text, "[");
    for (int at = 0; at < trail->count; at++)
        add_frame(&text, trail->addresses[at]);
    text_add(&text, "]");
    write_record(&text);
    return ref;
}

/* A thread that is in a call, or polls with one, has a place already. */
static bool is_elsewhere(const Caller *caller) {
    const Thread *its = caller->thread;
    return !its->depth && !its->locking && !caller->watch.written;
}

static Caller *caller_with(pid_t id) {
    Caller *caller = callers;
    while (caller && caller->id != id)
        caller = caller->next;
    return caller;
}

/* Gives the caller again, or NULL if its thread has ended meanwhile. */
static Caller *sample(Caller *caller) {
    pid_t id = caller->id;
    clockid_t clock = caller->clock;
    word last_call_ns = journal.last_call_ns;
    unlock();
    Trail trail = take_snapshot(id, clock);
    lock();
    caller = caller_with(id);
    if (!caller || !is_elsewhere(caller) || !trail.count || journal.last_call_ns != last_call_ns)
        return caller;
    word since = mix(last_call_ns, journal.segment); /* what earlier samples say ends with these */
    word place = hash_bytes(since, trail.addresses, sizeof trail.addresses);
    if (journal.open && place != caller->place)
        write_sample(caller, write_stack(&trail));
    caller->place = place;
    return caller;
}

void write_samples(void) {
    static word sampled_ns;
    word now = now_ns(), quiet_ns = now - journal.last_call_ns, pause_ns = now - sampled_ns;
    bool is_due = pause_ns > quiet_ns / SAMPLES_IN_A_STALL || pause_ns / SECOND >= MAX_PAUSE_S;
    if (quiet_ns < STALL_NS || !is_due)
        return;
    sampled_ns = now;
    sampling = true;
    for (Caller *caller = callers; caller && !forks; caller = caller ? caller->next : NULL)
        if (is_elsewhere(caller))
            caller = sample(caller);
    sampling = false;
}
