#include "ending.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "framework.h"
#include "journal.h"
#include "modules.h"
#include "stacks.h"

enum { TICK_NS = SECOND / 4, QUIET_NS = SECOND / 5 * 2 };

static const struct {
    int number;
    const char *name;
} FATAL[] = {
    {SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
    {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"},
};
/* Their handlers print a backtrace and die. Any other may recover, as Julia's and Java's do. */
static const char *const REPORTERS[] = {
    "libopen-pal", "libucs", "libgfortran", "libpsm", "libinfinipath", NULL,
};

static struct sigaction previous[LENGTH(FATAL)];
static atomic_bool main_thread_left;
static pid_t owner;
static void (*on_tick)(void);

void write_end(const char *how, const char *name, const int *code, uint32_t stack) {
    static bool written;
    char line[256];
    Text text = {line, 0, sizeof line, true, false};
    if (written)
        return;
    written = true;
    begin_record(&text, "end");
    field_number(&text, "time_ns", now_ns());
    field_string(&text, "how", how);
    field_string(&text, "name", name);
    if (framework.finalized) {
        field(&text, "finalized");
        text_add(&text, *framework.finalized ? "true" : "false");
    }
    if (code)
        field_number(&text, "code", *code);
    field_number(&text, "stack", stack);
    write_record(&text);
}

static void *beat(void *unused) {
    while (journal.open && !main_thread_left) {
        nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL);
        lock();
        if (on_tick)
            on_tick();
        word now = now_ns();
        if (now - journal.last_event_ns > QUIET_NS)
            write_event(HEARTBEAT, now, 0, 0, 0, 0);
        unlock();
        journal_share();
    }
    return NULL;
}

/* A process whose main thread calls pthread_exit ends with its last thread: not to be ours. */
static void note_main_thread_leaving(void *unused) { main_thread_left = true; }

/* As the library is loaded, since MPI_Init may be called from another thread. */
__attribute__((constructor)) static void watch_main_thread(void) {
    pthread_key_t key;
    if (syscall(SYS_gettid) == getpid() && !pthread_key_create(&key, note_main_thread_leaving))
        pthread_setspecific(key, &owner);
}

static void start_heartbeat(void) {
    pthread_t heart;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the job's signals are for the job's threads */
    if (!pthread_create(&heart, NULL, beat, NULL)) {
        pthread_setname_np(heart, "colltrace");
        pthread_detach(heart);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void watch_process(void (*tick)(void)) {
    on_tick = tick;
    owner = getpid();
    pthread_atfork(NULL, NULL, journal_abandon);
    start_heartbeat();
}

static void close_at_exit(int status, void *unused) {
    if (journal.open && getpid() == owner && lock_in_handler()) {
        write_end("exit", NULL, &status, 0);
        journal_close();
        unlock();
    }
}

/* Registered from a destructor, so it runs after all others, which may call MPI_Finalize. */
__attribute__((destructor(101))) static void await_exit(void) {
    if (journal.open)
        on_exit(close_at_exit, NULL);
}

/* Puts back what was there and lets the signal come again, so the process dies as it would have. */
static void note_crash(int number, siginfo_t *info, void *context) {
    int error = errno;
    size_t at = 0;
    while (FATAL[at].number != number)
        at++;
    sigaction(number, &previous[at], NULL);
    if (journal.open && getpid() == owner && lock_in_handler()) {
        uint32_t stack = reserve_stack_ref();
        write_end("signal", FATAL[at].name, NULL, stack);
        write_interrupted_stack(stack);
        journal_save();
        unlock();
    }
    if (info->si_code <= 0 || number == SIGBUS) /* a fault repeats by itself */
        raise(number);
    errno = error;
}

static bool is_fatal(const struct sigaction *action) {
    Module module;
    return action->sa_handler == SIG_DFL || (module_of((word)action->sa_handler, &module) &&
                                             starts_with_any(base_name(module.path), REPORTERS));
}

void watch_crashes(void) {
    struct sigaction action = {.sa_sigaction = note_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t at = 0; at < LENGTH(FATAL); at++)
        if (!sigaction(FATAL[at].number, NULL, &previous[at]) && is_fatal(&previous[at]))
            sigaction(FATAL[at].number, &action, NULL);
}
