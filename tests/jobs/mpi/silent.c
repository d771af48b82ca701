/* Faults that MPI lets pass, each beside its correct twin. For 3 ranks.
 *
 * `silent NAME` commits one, on the line marked @NAME. Without an argument, all twins run. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { COLUMNS = 2000 };

static int rank, left, right, wrong; /* wrong: a fault is asked for, and this is rank 1 */
static int ones[] = {1, 1, 1}, starts[] = {0, 1, 2}, bytes[] = {0, 4, 8};
static double in[4 * COLUMNS], out[64];
static MPI_Request requests[COLUMNS];

static MPI_Datatype floats(void) { return wrong ? MPI_INT : MPI_FLOAT; }

static void wait_for(int count) { MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); }

static void send_right(int messages, int count) {
    for (int at = 0; at < messages; at++)
        MPI_Send(out, count, MPI_DOUBLE, right, 0, WORLD);
}

/* Types */

static void gather(void) { MPI_Gather(out, 1, MPI_FLOAT, in, 1, floats(), 1, WORLD); } /* @gather */

static void gatherv(void) {
    MPI_Gatherv(out, rank != 1, MPI_FLOAT, in, (int[]){1, 0, 1}, starts, floats(), 1, WORLD); /* @gatherv */
}

static void scatter(void) { MPI_Scatter(out, 1, floats(), in, 1, MPI_FLOAT, 1, WORLD); } /* @scatter */

static void allgather(void) {
    MPI_Iallgather(out, 1, MPI_FLOAT, in, 1, floats(), WORLD, requests); /* @allgather */
    wait_for(1);
}

static void alltoall(void) { MPI_Alltoall(out, 1, MPI_FLOAT, in, 1, floats(), WORLD); } /* @alltoall */

/* Round a ring, in which each link has a type of its own. */
static void alltoallv(void) {
    MPI_Datatype links[] = {MPI_FLOAT, MPI_UNSIGNED, MPI_INT};
    int to[3] = {0}, from[3] = {0};
    to[right] = from[left] = 1;
    MPI_Alltoallv(out, to, starts, links[rank], in, from, starts, links[wrong ? 2 : left], WORLD); /* @alltoallv */
}

static void alltoallw(void) {
    MPI_Datatype links[] = {MPI_FLOAT, MPI_UNSIGNED, MPI_FLOAT};
    MPI_Datatype sent[] = {links[rank], links[rank], links[rank]};
    MPI_Datatype received[] = {floats(), MPI_UNSIGNED, floats()};
    MPI_Alltoallw(out, ones, bytes, sent, in, ones, bytes, received, WORLD); /* @alltoallw */
}

static void raw_bytes(void) { MPI_Gather(out, 1, MPI_FLOAT, in, 4, MPI_BYTE, 1, WORLD); }

/* Receives */

static void overlap(void) {
    MPI_Irecv(in, 4, MPI_DOUBLE, left, 0, WORLD, requests);
    MPI_Irecv(in + 4 - wrong, 4, MPI_DOUBLE, left, 0, WORLD, requests + 1); /* @overlap */
    send_right(2, 4);
    wait_for(2);
}

static void blocking_overlap(void) {
    MPI_Irecv(in, 4, MPI_DOUBLE, left, 0, WORLD, requests);
    send_right(1, 4);
    MPI_Isend(out, 4, MPI_DOUBLE, right, 0, WORLD, requests + 1);
    MPI_Recv(in + 4 - wrong, 4, MPI_DOUBLE, left, 0, WORLD, IGNORE); /* @blocking_overlap */
    wait_for(2);
}

static void persistent_overlap(void) {
    for (int at = 0; at < 2; at++)
        MPI_Recv_init(in, 4, MPI_DOUBLE, left, 0, WORLD, requests + at);
    for (int at = 0; at < 2; at++) {
        MPI_Start(requests + at); /* @persistent_overlap */
        send_right(1, 4);
        if (!wrong || at)
            wait_for(2);
    }
    for (int at = 0; at < 2; at++)
        MPI_Request_free(requests + at);
}

static void columns(void) {
    MPI_Datatype column;
    MPI_Type_vector(4, 1, COLUMNS, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    for (int at = 0; at < COLUMNS; at++)
        MPI_Irecv(in + (wrong && at == 1900 ? 77 : at), 1, column, left, 0, WORLD, requests + at); /* @columns */
    MPI_Type_free(&column);
    send_right(COLUMNS, 4);
    wait_for(COLUMNS);
}

static void no_message(void) {
    MPI_Irecv(in, 4, MPI_DOUBLE, left, 0, WORLD, requests);
    MPI_Irecv(in, 4, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, requests + 1);
    MPI_Sendrecv(out, 4, MPI_DOUBLE, right, 0, in, 4, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, IGNORE);
    wait_for(2);
}

static void freed(void) {
    MPI_Irecv(in, 4, MPI_DOUBLE, MPI_ANY_SOURCE, 0, WORLD, requests); /* @freed */
    send_right(1, 4);
    for (int done = wrong; !done;)
        MPI_Request_get_status(*requests, &done, IGNORE);
    MPI_Request_free(requests);
}

static void cancelled(void) {
    MPI_Irecv(in + 99, 4, MPI_DOUBLE, left, 99, WORLD, requests);
    MPI_Cancel(requests);
    MPI_Request_free(requests);
}

/* Sends */

static void changed(void) {
    MPI_Datatype evens;
    MPI_Type_vector(4, 1, 2, MPI_DOUBLE, &evens);
    MPI_Type_commit(&evens);
    MPI_Isend(out, 1, evens, right, 0, WORLD, requests); /* @changed */
    MPI_Type_free(&evens);
    out[wrong ? 6 : 5]++;
    MPI_Recv(in, 4, MPI_DOUBLE, left, 0, WORLD, IGNORE);
    wait_for(1);
}

static void unmapped(void) {
    double *page = mmap(NULL, 32, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Isend(page, 4, MPI_DOUBLE, right, 0, WORLD, requests); /* @unmapped */
    MPI_Recv(in, 4, MPI_DOUBLE, left, 0, WORLD, IGNORE);
    MPI_Barrier(WORLD);
    if (wrong)
        munmap(page, 32);
    wait_for(1);
}

static void changed_reduction(void) {
    MPI_Iallreduce(MPI_IN_PLACE, in + 8, 4, MPI_DOUBLE, MPI_SUM, WORLD, requests);
    MPI_Ibcast(in + 16, 4, MPI_DOUBLE, 0, WORLD, requests + 1);
    MPI_Iallreduce(out, in, 4, MPI_DOUBLE, MPI_SUM, WORLD, requests + 2); /* @changed_reduction */
    out[wrong ? 3 : 4]++;
    wait_for(3);
}

static void changed_persistent(void) {
    MPI_Send_init(out, 4, MPI_DOUBLE, right, 0, WORLD, requests);
    for (int step = 0; step < 2; step++) {
        out[0]++;
        MPI_Start(requests); /* @changed_persistent */
        out[0] += wrong;
        MPI_Recv(in, 4, MPI_DOUBLE, left, 0, WORLD, IGNORE);
        wait_for(1);
    }
    MPI_Request_free(requests);
}

/* Sends that complete at once share a handle, so these copies do not say which is which. */
static void copied_handles(void) {
    MPI_Request temporary;
    for (int at = 0; at < 2; at++) {
        MPI_Irecv(in + at, 1, MPI_DOUBLE, left, 0, WORLD, requests + at);
        MPI_Isend(out + at, 1, MPI_DOUBLE, right, 0, WORLD, &temporary);
        requests[2 + at] = temporary;
    }
    MPI_Wait(requests + 3, IGNORE);
    out[1]++;
    wait_for(3);
}

/* Matched probes. The messages have one tag, and differ in size and type. */

static void claimed(void) {
    MPI_Message first, second;
    MPI_Isend(out, 1, MPI_INT, right, 0, WORLD, requests);
    MPI_Isend(out, 2, MPI_FLOAT, right, 0, WORLD, requests + 1);
    MPI_Isend(out, 3, MPI_DOUBLE, right, 0, WORLD, requests + 2);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &first, IGNORE);
    for (int found = 0; !found;)
        MPI_Improbe(left, 0, WORLD, &found, &second, IGNORE);
    MPI_Recv(in, 3, MPI_DOUBLE, left, 0, WORLD, IGNORE);
    MPI_Mrecv(in, 2, floats(), &second, IGNORE); /* @claimed */
    MPI_Mrecv(in, 1, MPI_INT, &first, IGNORE);
    wait_for(3);
}

static void unreceived_claim(void) {
    MPI_Message message;
    MPI_Isend(out, 3, MPI_DOUBLE, right, 0, WORLD, requests); /* @unreceived_claim */
    MPI_Isend(out, 1, MPI_INT, right, 0, WORLD, requests + 1);
    MPI_Mprobe(left, 0, WORLD, &message, IGNORE);
    MPI_Recv(in, 1, MPI_INT, left, 0, WORLD, IGNORE);
    if (!wrong)
        MPI_Mrecv(in, 3, MPI_DOUBLE, &message, IGNORE);
    wait_for(2);
}

static void streams(void) {
#ifdef MPIX_STREAM_NULL
    MPI_Comm comm;
    MPIX_Stream stream = MPIX_STREAM_NULL;
    MPIX_Stream_comm_create_multiplex(WORLD, 1, &stream, &comm);
    MPIX_Stream_irecv(in, 1, MPI_DOUBLE, left, 0, comm, 0, 0, requests);
    MPIX_Stream_isend_c(out, 1, MPI_DOUBLE, right, 0, comm, 0, 0, requests + 1);
    wait_for(2);
    MPI_Comm_free(&comm);
#endif
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(gather), CASE(gatherv), CASE(scatter), CASE(allgather), CASE(alltoall), CASE(alltoallv),
    CASE(alltoallw), CASE(raw_bytes), CASE(overlap), CASE(blocking_overlap),
    CASE(persistent_overlap), CASE(no_message), CASE(freed), CASE(cancelled), CASE(changed),
    CASE(unmapped), CASE(changed_reduction), CASE(changed_persistent), CASE(copied_handles),
    CASE(claimed), CASE(unreceived_claim), CASE(streams), CASE(columns),
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 2) % 3;
    right = (rank + 1) % 3;
    wrong = argc > 1 && rank == 1;
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++)
        if (argc == 1 || !strcmp(argv[1], CASES[at].name)) {
            CASES[at].run();
            MPI_Barrier(WORLD);
        }
    MPI_Finalize();
    return 0;
}
