/* Faults that MPI lets pass, each beside its correct twin. For 3 ranks.
 *
 * `silent wrong` commits them all, each on the line marked with its name. Else the twins run. */

#include <mpi.h>
#include <stdlib.h>
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { COLUMNS = 200 };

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

static void neighbors(void) {
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){1}, 0, &ring);
    MPI_Neighbor_alltoall(out, 1, MPI_FLOAT, in, 1, floats(), ring); /* @neighbors */
    MPI_Comm_free(&ring);
}

/* Rank 1 is one half. Each half sends a type of its own. */
static void halves(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank == 1, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank != 1, 0, &both);
    MPI_Datatype own = rank == 1 ? MPI_UNSIGNED : MPI_FLOAT;
    MPI_Allgather(out, 1, own, in, 1, rank == 1 ? floats() : MPI_UNSIGNED, both); /* @halves */
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

static void ignored_types(void) {
    MPI_Datatype at_root = rank ? MPI_INT : MPI_FLOAT;
    MPI_Gather(out, 1, MPI_FLOAT, in, 1, at_root, 0, WORLD);
    MPI_Scatter(out, 1, at_root, in, 1, MPI_FLOAT, 0, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT, in, 1, MPI_FLOAT, WORLD);
    MPI_Alltoall(out, 0, MPI_INT, in, 0, MPI_FLOAT, WORLD);
    MPI_Allgather(out, 2, MPI_INT, in, 1, MPI_2INT, WORLD);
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
        MPI_Irecv(in + (wrong && at == 190 ? 77 : at), 1, column, left, 0, WORLD, requests + at); /* @columns */
    MPI_Type_free(&column);
    send_right(COLUMNS, 4);
    wait_for(COLUMNS);
}

/* The first two columns of a 4 x 5 grid, and the last two. */
static void blocks(void) {
    MPI_Datatype types[2];
    int whole[] = {4, 5}, part[] = {4, 2}, rows[] = {18, 3, 8, wrong ? 11 : 13};
    MPI_Type_create_subarray(2, whole, part, (int[]){0, 0}, MPI_ORDER_C, MPI_DOUBLE, types);
    MPI_Type_create_indexed_block(4, 2, rows, MPI_DOUBLE, types + 1);
    for (int at = 0; at < 2; at++) {
        MPI_Type_commit(types + at);
        MPI_Irecv(in, 1, types[at], left, 0, WORLD, requests + at); /* @blocks */
        MPI_Type_free(types + at);
    }
    send_right(2, 8);
    wait_for(2);
}

static void results(void) {
    MPI_Iallreduce(out, in, 4, MPI_DOUBLE, MPI_SUM, WORLD, requests);
    MPI_Iallgather(out, 1, MPI_DOUBLE, in + 4 - wrong, 1, MPI_DOUBLE, WORLD, requests + 1); /* @results */
    wait_for(2);
}

/* Only the root of a reduction receives, and all but the root of a broadcast. */
static void unfilled(void) {
    for (int root = 0; root < 3; root++) {
        MPI_Ireduce(out, in, 4, MPI_DOUBLE, MPI_SUM, root, WORLD, requests + root);
        MPI_Igather(out, 1, MPI_DOUBLE, in + 4, 1, MPI_DOUBLE, root, WORLD, requests + 3 + root);
    }
    for (int at = 0; at < 2; at++)
        MPI_Ibcast(rank ? in + 8 + at : out, 1, MPI_DOUBLE, 0, WORLD, requests + 6 + at);
    wait_for(8);
}

static void no_message(void) {
    MPI_Irecv(in, 4, MPI_DOUBLE, left, 0, WORLD, requests);
    MPI_Irecv(in, 4, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, requests + 1);
    MPI_Sendrecv(out, 4, MPI_DOUBLE, right, 0, in, 4, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, IGNORE);
    wait_for(2);
}

/* Which message a freed wildcard took is never known, so later ones must not be paired. */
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
    MPI_Sendrecv(out, 4, MPI_DOUBLE, right, 0, in + 99, 4, MPI_DOUBLE, left, 0, WORLD, IGNORE);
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

static void (*const CASES[])(void) = {
    gather, gatherv, scatter, allgather, alltoall, alltoallv, alltoallw, neighbors, halves,
    ignored_types, raw_bytes, overlap, blocking_overlap, persistent_overlap, columns, blocks,
    results, unfilled, no_message, claimed, freed, cancelled, changed, unmapped,
    changed_reduction, changed_persistent, copied_handles,
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 2) % 3;
    right = (rank + 1) % 3;
    wrong = argc > 1 && rank == 1;
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++) {
        CASES[at]();
        MPI_Barrier(WORLD);
    }
    MPI_Finalize();
    return 0;
}
