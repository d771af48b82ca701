/* A signal would cut a thread's sleep, poll or read short. So a thread that sleeps gets none: the
 * kernel says where it is. One that runs gets a signal from a timer on its own processor time,
 * which the kernel raises only as the thread returns to its own code. */

#include "snapshots.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "text.h"

#ifdef __x86_64__

enum { SIGNAL = SIGURG }; /* ignored by default, so that a late one does nothing */
enum { TIMER_NS = 100000, PATIENCE_NS = 50000000, TRIES = 4 };
enum { IDLE = 0, PARKED = -1 };

static atomic_int state; /* or the id of the thread that is asked to park */
static Registers parked_at;

static void await_change(int from) {
    struct timespec patience = {.tv_nsec = PATIENCE_NS};
    syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, from, &patience);
}

static bool change_state(int from, int to) {
    bool changed = atomic_compare_exchange_strong(&state, &from, to);
    syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
    return changed;
}

/* Holds the thread while it is unwound, but not for long: it may have the loader's lock. */
static void park(int number, siginfo_t *info, void *context) {
    int error = errno, id = syscall(SYS_gettid);
    const greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (state == id) {
        parked_at = (Registers){saved[REG_RIP], saved[REG_RSP], saved[REG_RBP]};
        if (change_state(id, PARKED)) {
            await_change(PARKED);
            change_state(PARKED, IDLE);
        }
    }
    errno = error;
}

static const char *read_about(pid_t id, const char *file) {
    static char content[1 << 13];
    char path[64];
    sprintf(path, "/proc/self/task/%d/%s", id, file);
    read_kernel_file(path, content, sizeof content);
    return content;
}

/* Earlier kernels raise a timer's signal from an interrupt, also in the middle of a system call. */
static bool has_gentle_timers(void) {
    struct utsname system;
    return !uname(&system) && strverscmp(system.release, "5.10") >= 0;
}

/* A thread that blocks the signal may be about to collect it with sigwait. */
static bool accepts_signal(pid_t id) {
    const char *label = "\nSigBlk:", *line = strstr(read_about(id, "status"), label);
    return line && !(strtoull(line + strlen(label), NULL, 16) >> (SIGNAL - 1) & 1);
}

/* Changes the signal's action only from what is expected. The job may set its own at any moment. */
static bool replace_action(void *expected, const struct sigaction *action, struct sigaction *old) {
    if (sigaction(SIGNAL, NULL, old) || old->sa_handler != expected)
        return false;
    sigaction(SIGNAL, action, old);
    if (old->sa_handler != expected)
        sigaction(SIGNAL, old, NULL);
    return old->sa_handler == expected;
}

/* By system calls, since the functions are in librt before glibc 2.34. */
static Trail unwind_at_timer(pid_t id, clockid_t clock) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGNAL};
    event._sigev_un._tid = id;
    int timer;
    if (syscall(SYS_timer_create, clock, &event, &timer))
        return (Trail){0};
    state = id;
    syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){.it_value.tv_nsec = TIMER_NS}, NULL);
    await_change(id);
    Trail trail = change_state(id, IDLE) ? (Trail){0} : unwind(parked_at);
    bool stood_still = change_state(PARKED, IDLE);
    syscall(SYS_timer_delete, timer);
    return stood_still ? trail : (Trail){0};
}

static Trail unwind_running(pid_t id, clockid_t clock) {
    struct sigaction before, ours = {.sa_sigaction = park};
    ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
    sigfillset(&ours.sa_mask);
    if (!has_gentle_timers() || !accepts_signal(id) || !replace_action(SIG_DFL, &ours, &before))
        return (Trail){0};
    Trail trail = unwind_at_timer(id, clock);
    replace_action(park, &before, &ours);
    return trail;
}

/* The file says "running", or else ends with the stack pointer and the program counter. */
static bool find_sleeper(pid_t id, Registers *registers) {
    const char *content = read_about(id, "syscall");
    *registers = (Registers){0};
    for (const char *number = content; (number = strstr(number, " 0x")); number++)
        *registers = (Registers){.sp = registers->pc, .pc = strtoull(number, NULL, 16)};
    return registers->sp;
}

/* A sleeper may wake while it is unwound, so it takes two trails that agree. */
Trail take_snapshot(pid_t id, clockid_t clock) {
    Trail trail = {0};
    Registers registers;
    for (int tries = 0; tries < TRIES; tries++) {
        Trail before = trail;
        if (!find_sleeper(id, &registers)) {
            if ((trail = unwind_running(id, clock)).count)
                return trail;
            continue;
        }
        trail = unwind(registers);
        if (tries && !memcmp(trail.addresses, before.addresses, sizeof trail.addresses))
            return trail;
    }
    return (Trail){0};
}

#else

Trail take_snapshot(pid_t id, clockid_t clock) { return (Trail){0}; }

#endif
