#include "lasting.h"

#include <string.h>

#include "calls.h"
#include "watched.h"

/* A thread polls once so many ticks have seen it call, and until it has paused for so long. */
enum { BUSY_TICKS = 3, PAUSE_NS = SECOND / 2 * 3 };

static void write_call(Caller *caller, bool polling) {
    Watch *watch = &caller->watch;
    Signature signature = {
        .api = watch->api, .comm = watch->comm, .op = watch->op, .stack = watch->stack,
        .in.bytes = UNKNOWN, .out.bytes = UNKNOWN, .root = NONE, .peer = watch->peer, .tag = NONE,
        .polling = polling,
    };
    if (polling && watch->op != WIN_WAIT) /* a loop of locks or transfers waits for none of them */
        signature.op = OTHER;
    thread.named = true; /* the heartbeat makes the call in that thread's name */
    thread.name_hash = caller->thread->name_hash;
    strcpy(thread.name, caller->thread->name);
    word last_call_ns = journal.last_call_ns;
    watch->call = issue(NULL, &signature, now_ns()).call;
    watch->written = polling ? AS_POLLING : AS_BLOCKED;
    journal.last_call_ns = last_call_ns; /* the job has not moved */
}

static void look_at(Caller *caller, bool job_moved) {
    Watch *watch = &caller->watch;
    bool has_called = watch->count != watch->seen_count;
    watch->seen_count = watch->count;
    if (has_called)
        watch->busy_ticks++, watch->busy_ns = now_ns();
    if (job_moved || now_ns() - watch->busy_ns > PAUSE_NS)
        watch->busy_ticks = 0;
    bool polls = watch->busy_ticks >= BUSY_TICKS;
    if (watch->written == AS_POLLING && !polls)
        write_return(watch);
    if (watch->written)
        return;
    if (watch->inside && !has_called)
        write_call(caller, false);
    else if (polls && has_called)
        write_call(caller, true);
}

void write_lasting_calls(void) {
    static word seen_call_ns;
    for (Caller *caller = callers; caller; caller = caller->next)
        look_at(caller, journal.last_call_ns != seen_call_ns);
    seen_call_ns = journal.last_call_ns;
}
