/* Faults of rank 1, each beside its correct twin. For 3 ranks.
 *
 * `faults NAME` commits one, on the line marked @NAME. Without an argument, all twins run. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, faulty, wrong; /* wrong: faulty, and this is rank 1 */
static double in[64], out[64];

static void never_issued(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (wrong)
        memset(&request, 0xa5, sizeof request);
    MPI_Wait(&request, IGNORE); /* @never_issued */
}

/* MPI may do anything with a stale handle, so the job is ended from outside. */
static void completed_twice(void) {
    MPI_Request request, copy;
    MPI_Irecv(in, 1, MPI_DOUBLE, rank, 0, WORLD, &request);
    copy = request;
    MPI_Send(out, 1, MPI_DOUBLE, rank, 0, WORLD);
    MPI_Wait(&request, IGNORE);
    MPI_Wait(wrong ? &copy : &request, IGNORE); /* @completed_twice */
}

static void wait_after_free(void) {
    MPI_Request request, copy;
    MPI_Send_init(out, 1, MPI_DOUBLE, rank, 0, WORLD, &request);
    copy = request;
    MPI_Request_free(&request);
    MPI_Wait(wrong ? &copy : &request, IGNORE); /* @wait_after_free */
}

static void overwritten(void) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    for (int tag = 0; tag < 2; tag++)
        MPI_Isend(out, 1, MPI_DOUBLE, (rank + 1) % 3, tag, WORLD, &requests[wrong ? 0 : tag]); /* @overwritten */
    for (int tag = 0; tag < 2; tag++)
        MPI_Recv(in, 1, MPI_DOUBLE, (rank + 2) % 3, tag, WORLD, IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void never_completed(void) {
    MPI_Request request;
    MPI_Isend(out, 1, MPI_DOUBLE, (rank + 1) % 3, 0, WORLD, &request); /* @never_completed */
    MPI_Recv(in, 1, MPI_DOUBLE, (rank + 2) % 3, 0, WORLD, IGNORE);
    if (!wrong)
        MPI_Wait(&request, IGNORE);
}

static void collective_type(void) {
    MPI_Datatype pair;
    MPI_Type_contiguous(2, wrong ? MPI_INT : MPI_FLOAT, &pair);
    MPI_Type_commit(&pair);
    MPI_Bcast(in, rank == 1 ? 4 : 8, rank == 1 ? pair : MPI_FLOAT, 0, WORLD); /* @collective_type */
    MPI_Type_free(&pair);
}

static void message_type(void) {
    MPI_Datatype record, types[] = {MPI_INT, wrong ? MPI_LONG : MPI_DOUBLE};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8 * (rank + 1)}, types, &record);
    MPI_Type_commit(&record);
    if (rank == 0)
        MPI_Send(out, 2, record, 1, 0, WORLD);
    if (rank == 1)
        MPI_Recv(in, 2, record, 0, 0, WORLD, IGNORE); /* @message_type */
    MPI_Type_free(&record);
}

static void truncated(void) {
    if (rank == 0)
        MPI_Send(out, 8, MPI_DOUBLE, 1, 0, WORLD);
    if (rank == 1)
        MPI_Recv(in, wrong ? 4 : 16, MPI_DOUBLE, 0, 0, WORLD, IGNORE); /* @truncated */
}

static void bad_count(void) {
    MPI_Allreduce(out, in, wrong ? -1 : 1, MPI_DOUBLE, MPI_SUM, WORLD); /* @bad_count */
}

static void bad_root(void) { MPI_Bcast(in, 1, MPI_DOUBLE, wrong ? 3 : 2, WORLD); } /* @bad_root */

static void bad_peer(void) {
    MPI_Send(out, 1, MPI_DOUBLE, wrong ? 3 : MPI_PROC_NULL, 0, WORLD); /* @bad_peer */
}

static void bad_tag(void) {
    MPI_Sendrecv(out, 1, MPI_DOUBLE, rank, wrong ? -7 : 7, in, 1, MPI_DOUBLE, rank, MPI_ANY_TAG, WORLD, IGNORE); /* @bad_tag */
}

static void null_comm(void) {
    MPI_Comm others;
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 0, 0, &others);
    if (wrong || others != MPI_COMM_NULL)
        MPI_Barrier(others); /* @null_comm */
}

static void null_type(void) {
    MPI_Bcast(in, 1, wrong ? MPI_DATATYPE_NULL : MPI_DOUBLE, 0, WORLD); /* @null_type */
}

static void null_op(void) {
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, wrong ? MPI_OP_NULL : MPI_MAX, WORLD); /* @null_op */
}

static void buffered_sends(void) {
    int sends_first = faulty || rank == 0;
    if (sends_first)
        MPI_Send(out, 1, MPI_DOUBLE, (rank + 1) % 3, 0, WORLD); /* @buffered_sends */
    MPI_Recv(in, 1, MPI_DOUBLE, (rank + 2) % 3, 0, WORLD, IGNORE);
    if (!sends_first)
        MPI_Send(out, 1, MPI_DOUBLE, (rank + 1) % 3, 0, WORLD);
}

static void unsynchronized(void) {
    if (rank == 1 && wrong)
        MPI_Recv(in, 1, MPI_DOUBLE, 0, 0, WORLD, IGNORE);
    MPI_Bcast(in, 1, MPI_DOUBLE, 0, WORLD); /* @unsynchronized */
    if (rank == 0)
        MPI_Send(out, 1, MPI_DOUBLE, 1, 0, WORLD);
    if (rank == 1 && !wrong)
        MPI_Recv(in, 1, MPI_DOUBLE, 0, 0, WORLD, IGNORE);
}

static void probe_cycle(void) {
    if (rank == 0 && !faulty)
        MPI_Send(out, 1, MPI_DOUBLE, 1, 0, WORLD);
    MPI_Probe((rank + 2) % 3, 0, WORLD, IGNORE); /* @probe_cycle */
    MPI_Recv(in, 1, MPI_DOUBLE, (rank + 2) % 3, 0, WORLD, IGNORE);
    if (rank != 0)
        MPI_Send(out, 1, MPI_DOUBLE, (rank + 1) % 3, 0, WORLD);
}

static void skipped_dup(void) {
    MPI_Comm copy;
    if (!wrong)
        MPI_Comm_dup(WORLD, &copy); /* @skipped_dup */
}

static void never_received(void) {
    if (rank == 0)
        MPI_Send(out, 1, MPI_DOUBLE, 1, 77, WORLD); /* @never_received */
    if (rank == 1 && !wrong)
        MPI_Recv(in, 1, MPI_DOUBLE, 0, 77, WORLD, IGNORE);
}

static void segfault(void) {
    double *volatile place = wrong ? NULL : in;
    *place = 1; /* @segfault */
}

static void aborts(void) {
    if (wrong)
        MPI_Abort(WORLD, 3); /* @aborts */
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(never_issued), CASE(completed_twice), CASE(wait_after_free), CASE(overwritten),
    CASE(never_completed), CASE(collective_type), CASE(message_type), CASE(truncated),
    CASE(bad_count), CASE(bad_root), CASE(bad_peer), CASE(bad_tag), CASE(null_comm),
    CASE(null_type), CASE(null_op), CASE(buffered_sends), CASE(unsynchronized), CASE(probe_cycle),
    CASE(skipped_dup), CASE(never_received), CASE(segfault), CASE(aborts),
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    faulty = argc > 1;
    wrong = faulty && rank == 1;
    MPI_Barrier(WORLD);
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++)
        if (!faulty || !strcmp(argv[1], CASES[at].name))
            CASES[at].run();
    MPI_Barrier(WORLD); /* @no_finalize */
    if (!wrong || strcmp(argv[1], "no_finalize"))
        MPI_Finalize();
    return 0;
}
