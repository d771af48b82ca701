#include "warning.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cancellation.h"

static struct stat first_stderr; /* all zero if it was closed */
static bool knows_stderr;

__attribute__((constructor)) static void note_stderr(void) {
    int error = errno;
    fstat(STDERR_FILENO, &first_stderr);
    knows_stderr = true;
    errno = error;
}

/* The job may have closed its standard error, and been given the number for a file of data. */
static bool is_still_stderr(void) {
    struct stat now;
    if (fstat(STDERR_FILENO, &now))
        return false;
    if (!knows_stderr) /* another library's constructor has called MPI */
        return true;
    return now.st_dev == first_stderr.st_dev && now.st_ino == first_stderr.st_ino;
}

/* A pipe that nobody reads, or a file at its limit, raises a signal that would end the job. */
static void write_without_signals(const char *line, size_t size) {
    sigset_t signals, before, pending;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    sigpending(&pending);
    if (write(STDERR_FILENO, line, size) < 0 && (errno == EPIPE || errno == EFBIG)) {
        int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        sigemptyset(&signals);
        sigaddset(&signals, raised);
        if (!sigismember(&pending, raised))
            sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void warn_once(const char *format, ...) {
    static atomic_bool warned;
    static char message[512], line[sizeof message + 16];
    if (atomic_exchange(&warned, true) || !is_still_stderr())
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    WITHOUT_CANCELLATION;
    write_without_signals(line, sprintf(line, "colltrace: %s\n", message));
}
