/* Errors that MPI itself finds on rank 1, on the line marked @NAME. For 2 ranks.
 *
 * `errors NAME` leaves them fatal. A second argument names another error handler. A process that
 * runs alone plays rank 1. */

#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size;
static double in[64], out[64];
static MPI_Request requests[2];

static void unfit_op(void) {
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, rank ? MPI_BXOR : MPI_SUM, WORLD); /* @unfit_op */
}

static void uncommitted_type(void) {
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_DOUBLE, &pair);
    if (rank)
        MPI_Send(out, 1, pair, 0, 0, WORLD); /* @uncommitted_type */
    else
        MPI_Recv(in, 2, MPI_DOUBLE, 1, 0, WORLD, IGNORE);
}

static void negative_count(void) {
    MPI_Bcast(in, rank ? -1 : 1, MPI_DOUBLE, 0, WORLD); /* @negative_count */
}

static void zero_type(void) {
    MPI_Bcast(in, 1, rank ? (MPI_Datatype)0 : MPI_DOUBLE, 0, WORLD); /* @zero_type */
}

static void unwrapped(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(rank ? -1 : 1, MPI_DOUBLE, &type); /* @unwrapped */
}

static void null_flag(void) {
    int flag;
    requests[0] = MPI_REQUEST_NULL;
    MPI_Test(requests, rank ? NULL : &flag, IGNORE); /* @null_flag */
}

static void null_request(void) {
    if (rank)
        MPI_Wait(NULL, IGNORE); /* @null_request */
}

static void outside_epoch(void) {
    MPI_Win window;
    double *memory;
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, WORLD, &memory, &window);
    if (rank)
        MPI_Win_unlock(0, window); /* @outside_epoch */
    MPI_Win_free(&window);
}

static void second_init(void) {
    if (rank)
        MPI_Init(NULL, NULL); /* @second_init */
}

static void wild_buffer(void) {
    MPI_Allreduce(rank ? (void *)64 : out, in, 8, MPI_DOUBLE, MPI_SUM, WORLD); /* @wild_buffer */
}

static void send_two(void) {
    MPI_Send(out, 2, MPI_DOUBLE, 1, 0, WORLD);
    MPI_Send(out, 8, MPI_DOUBLE, 1, 0, WORLD); /* @too much */
}

static void truncated(void) {
    if (!rank)
        return send_two();
    for (int turn = 0; turn < 2; turn++)
        MPI_Recv(in, 4, MPI_DOUBLE, 0, 0, WORLD, IGNORE); /* @truncated */
}

static void truncated_wildcards(void) {
    if (!rank)
        return send_two();
    for (int at = 0; at < 2; at++)
        MPI_Irecv(in + 4 * at, 4, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests + at); /* @truncated_wildcards */
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void truncated_claim(void) {
    MPI_Message first, second;
    if (!rank)
        return send_two();
    MPI_Mprobe(0, 0, WORLD, &first, IGNORE);
    MPI_Mprobe(0, 0, WORLD, &second, IGNORE);
    MPI_Mrecv(in, 2, MPI_DOUBLE, &second, IGNORE); /* @truncated_claim */
    MPI_Mrecv(in, 8, MPI_DOUBLE, &first, IGNORE);
}

static void unreceived_claim(void) {
    MPI_Message message;
    if (!rank) {
        MPI_Send(out, 3, MPI_DOUBLE, 1, 0, WORLD); /* @unreceived_claim */
        MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
        return;
    }
    MPI_Mprobe(0, 0, WORLD, &message, IGNORE);
    MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
}

/* No fault, where the handler returns: the program finds out what its MPI can do. */
static void tries(void) {
    MPI_Datatype type;
    for (int turn = 0; turn < 1000; turn++)
        MPI_Type_contiguous(-1, MPI_DOUBLE, &type);
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_BXOR, WORLD);
}

static void complain(MPI_Comm *comm, int *code, ...) { puts("handled"); }

static void give_up(MPI_Comm *comm, int *code, ...) { MPI_Abort(WORLD, 9); }

static void set_handler(const char *name) {
    MPI_Errhandler handler = MPI_ERRORS_RETURN;
    if (strcmp(name, "returns"))
        MPI_Comm_create_errhandler(strcmp(name, "aborts") ? complain : give_up, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(unfit_op), CASE(uncommitted_type), CASE(negative_count), CASE(zero_type), CASE(unwrapped),
    CASE(null_flag), CASE(null_request), CASE(outside_epoch), CASE(second_init), CASE(wild_buffer),
    CASE(truncated), CASE(truncated_wildcards), CASE(truncated_claim), CASE(unreceived_claim),
    CASE(tries),
};

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "before_init"))
        MPI_Comm_rank(WORLD, &rank); /* @before_init */
    if (!strcmp(argv[1], "sends_before_init"))
        MPI_Send(out, 1, MPI_DOUBLE, 0, 0, WORLD); /* @sends_before_init */
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    rank += size == 1;
    if (argc > 2)
        set_handler(argv[2]);
    MPI_Barrier(WORLD);
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++)
        if (!strcmp(argv[1], CASES[at].name))
            CASES[at].run();
    MPI_Barrier(WORLD);
    MPI_Finalize();
    if (rank && !strcmp(argv[1], "after_finalize"))
        MPI_Comm_size(WORLD, &rank); /* @after_finalize */
    if (rank && !strcmp(argv[1], "waits_after_finalize"))
        MPI_Barrier(WORLD); /* @waits_after_finalize */
    return 0;
}
