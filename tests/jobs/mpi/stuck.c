/* The last rank stays away from a barrier, in the way that the argument names. */

#define _GNU_SOURCE
#include <errno.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static volatile bool never;
static volatile int signals;

KEPT static void reads(void) {
    int ends[2];
    char buffer[100000];
    if (!pipe(ends) && read(ends[0], buffer, sizeof buffer)) /* @reads */
        puts(buffer);
}

KEPT static void locks(void) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    while (!never) pthread_mutex_lock(&mutex); /* @locks */
}

KEPT static void spins(void) {
    while (!never) continue; /* @spins */
}

KEPT static void naps(void) {
    while (!never) usleep(2000); /* @naps */
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void count_signal(int number) { signals++; }

/* Mostly runs, between system calls that any signal would cut short. */
KEPT static void works(double seconds) {
    int waiter = epoll_create(1), interruptions = 0;
    for (double end = now() + seconds; now() < end;) {
        for (double until = now() + 2e-4; now() < until;) /* @works */
            interruptions += poll(NULL, 0, 0) < 0;
        interruptions += usleep(1) < 0;
    }
    interruptions += epoll_wait(waiter, &(struct epoll_event){0}, 1, 700) < 0; /* @rests */
    struct sigaction action;
    sigaction(SIGURG, NULL, &action);
    printf("%d interruptions, %d signals, %s handler\n", interruptions, signals,
           action.sa_handler == SIG_DFL ? "no" : action.sa_handler == count_signal ? "own" : "odd");
}

static void stay_away(const char *how) {
    if (!strcmp(how, "handles"))
        signal(SIGURG, count_signal);
    if (!strcmp(how, "reads"))
        reads(); /* @calls_reads */
    else if (!strcmp(how, "locks"))
        locks(); /* @calls_locks */
    else if (!strcmp(how, "spins"))
        spins(); /* @calls_spins */
    else if (!strcmp(how, "naps"))
        naps(); /* @calls_naps */
    else
        works(2.5);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1)
        stay_away(argv[1]); /* @main */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
