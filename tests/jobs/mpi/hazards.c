/* Things that a job may do to its recorder, and must survive. `hazards NAME`, on 2 ranks. */

#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank;
static pid_t parent;
static char *program;

static void reduce(int calls) {
    for (int call = 0; call < calls; call++) {
        int one = 1, sum;
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
        assert(sum == 1);
    }
}

static void many_calls(void) {
    for (int round = 0; round < 100; round++) {
        reduce(1000 + rank * 300);
        MPI_Barrier(WORLD);
    }
}

static void full_disk(void) {
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, 200000});
    reduce(10000);
}

static void no_more_writes(void) {
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    if (rank == 1)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, before.rlim_max});
    reduce(10);
    setrlimit(RLIMIT_FSIZE, &before);
    MPI_Barrier(WORLD);
}

static void deleted_folder(void) {
    MPI_Barrier(WORLD);
    assert(rank || !system("rm -r \"$COLLTRACE_DIR\""));
    MPI_Barrier(WORLD);
    reduce(10000);
}

static void forks(void) {
    int status;
    pid_t child = fork();
    if (!child)
        exit(0);
    assert(waitpid(child, &status, 0) == child && status == 0);
    reduce(5);
}

static void *exchange(void *comm) {
    for (int round = 0; round < 200; round++) {
        int got;
        MPI_Request requests[2];
        MPI_Irecv(&got, 1, MPI_INT, 1 - rank, round, *(MPI_Comm *)comm, &requests[0]);
        MPI_Isend(&round, 1, MPI_INT, 1 - rank, round, *(MPI_Comm *)comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        assert(got == round);
    }
    return NULL;
}

static void threads(void) {
    pthread_t workers[4];
    MPI_Comm comms[4];
    for (int at = 0; at < 4; at++) {
        MPI_Comm_dup(WORLD, &comms[at]);
        pthread_create(&workers[at], NULL, exchange, &comms[at]);
    }
    for (int at = 0; at < 4; at++)
        pthread_join(workers[at], NULL);
}

static void handled_error(void) {
    int value = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(rank || MPI_Bcast(&value, 1, MPI_INT, 9, WORLD) != MPI_SUCCESS);
    assert(rank || MPI_Allreduce(&value, &rank, 1, MPI_FLOAT, MPI_BXOR, WORLD) != MPI_SUCCESS);
    MPI_Barrier(WORLD);
}

static void polls(void) {
    int done = 0;
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &request);
    for (int poll = 0; poll < 5000; poll++)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE); /* @poll */
    MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void wrapper(void) { MPI_Barrier(MPI_COMM_SELF); }

static void two_callers(void) {
    for (int round = 0; round < 3; round++) {
        wrapper(); /* @first caller */
        wrapper(); /* @second caller */
    }
}

/* The same handle and count, for another type each time. */
static void reused_handles(void) {
    for (int length = 1; length <= 3; length++) {
        int data[3];
        MPI_Datatype type;
        MPI_Comm comm;
        MPI_Type_contiguous(length, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Comm_dup(WORLD, &comm);
        for (int round = 0; round < 2; round++)
            MPI_Bcast(data, 1, type, 0, comm);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
    }
}

static void timed(void) {
    FILE *file = fopen(rank ? "/dev/null" : getenv("TIMES"), "w");
    for (int call = 0; call < 20000; call++) {
        struct timespec now;
        reduce(1);
        clock_gettime(CLOCK_MONOTONIC, &now);
        fprintf(file, "%lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
    }
    fclose(file);
}

static void spawns(void) {
    MPI_Comm others;
    MPI_Request request;
    MPI_Comm_get_parent(&others);
    if (others == MPI_COMM_NULL)
        MPI_Comm_spawn(program, (char *[]){"spawns", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    MPI_Ibarrier(others, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&others);
}

static void killed(void) {
    reduce(3000);
    MPI_Barrier(WORLD);
    if (rank == 0)
        raise(SIGKILL);
    pause();
}

static void finalize(void) {
    if (getpid() == parent)
        MPI_Finalize();
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(many_calls), CASE(full_disk), CASE(deleted_folder), CASE(forks), CASE(threads),
    CASE(handled_error), CASE(polls), CASE(two_callers), CASE(reused_handles), CASE(timed),
    CASE(no_more_writes), CASE(spawns), CASE(killed), {"abort", abort},
};

int main(int argc, char **argv) {
    int provided;
    program = argv[0];
    parent = getpid();
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    atexit(finalize);
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++)
        if (!strcmp(argv[1], CASES[at].name))
            CASES[at].run();
    /* In one write: ranks share the pipe, and printf becomes a puts that makes two. */
    fputs("survived\n", stdout);
    return 0;
}
