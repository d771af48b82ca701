#include "callers.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

Caller *callers;

static __thread Caller *own;

void write_sample(const Caller *caller, uint32_t stack) {
    Text text = {0};
    begin_record(&text, "sample");
    field_number(&text, "time_ns", now_ns());
    field(&text, "thread");
    text_string(&text, caller->thread->name);
    field_number(&text, "stack", stack);
    write_record(&text);
}

/* Runs as the thread ends, while its variables are still there. */
static void unlist(void *unused) {
    lock();
    Caller **link = &callers;
    while (*link != own)
        link = &(*link)->next;
    *link = own->next;
    if (journal.open && own->watch.written)
        write_event(DONE, now_ns(), own->watch.call, 0, 0, 0);
    if (journal.open && !journal.unmanaged) /* else Python says so */
        write_sample(own, 0);
    comm_release(own->watch.comm);
    free(own);
    own = NULL;
    unlock();
}

SELDOM static Caller *enlist(void) {
    static pthread_key_t key;
    static bool has_key;
    if (!has_key && !(has_key = !pthread_key_create(&key, unlist)))
        return NULL;
    Caller *caller = malloc(sizeof *caller);
    if (!caller || pthread_setspecific(key, caller)) {
        free(caller);
        return NULL;
    }
    *caller = (Caller){callers, &thread, syscall(SYS_gettid)};
    pthread_getcpuclockid(pthread_self(), &caller->clock);
    return own = callers = caller;
}

Caller *this_caller(void) { return own ? own : enlist(); }
