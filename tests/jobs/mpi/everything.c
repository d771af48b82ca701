/* A correct program for 4 ranks that makes every kind of call, and the kinds that go unrecorded. */

#include <assert.h>
#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, left, right;
static double in[256], out[256];
static MPI_Request requests[8];

static void collectives(void) {
    int counts[] = {1, 2, 3, 4}, starts[] = {0, 8, 16, 24}, own[4], bytes[] = {0, 64, 128, 192};
    MPI_Datatype types[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE, MPI_INT}, own_types[4];
    for (int peer = 0; peer < 4; peer++) {
        own[peer] = rank + 1;
        own_types[peer] = types[rank];
    }
    MPI_Reduce(out, in, 3, MPI_DOUBLE_INT, MPI_MAXLOC, 2, WORLD);
    MPI_Scan(out, in, 2, MPI_UNSIGNED, MPI_BXOR, WORLD);
    MPI_Exscan(out, in, 2, MPI_LONG_LONG, MPI_PROD, WORLD);
    MPI_Reduce_scatter(out, in, counts, MPI_FLOAT, MPI_SUM, WORLD);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, in, 2, MPI_FLOAT, MPI_MIN, WORLD);
    MPI_Gather(rank ? out : MPI_IN_PLACE, rank ? 2 : -5, MPI_INT, in, rank ? -5 : 2, MPI_INT, 0, WORLD);
    MPI_Gatherv(out, rank + 1, MPI_INT, in, rank ? NULL : counts, starts, MPI_INT, 0, WORLD);
    MPI_Scatter(out, 2, MPI_INT, rank ? in : MPI_IN_PLACE, 2, MPI_INT, 0, WORLD);
    MPI_Scatterv(out, rank ? NULL : counts, starts, MPI_INT, in, rank + 1, MPI_INT, 0, WORLD);
    MPI_Allgather(out, 1, MPI_2INT, in, 2, MPI_INT, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, starts, MPI_SHORT, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 2, MPI_C_DOUBLE_COMPLEX, WORLD);
    MPI_Alltoallv(out, counts, starts, MPI_DOUBLE, in, own, starts, MPI_DOUBLE, WORLD);
    MPI_Alltoallw(out, counts, bytes, types, in, own, bytes, own_types, WORLD);
    MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Ibcast(in, 5, MPI_BYTE, 3, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
#if MPI_VERSION >= 4
    MPI_Allreduce_c(out, in, 7, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce_init(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Start(&requests[rank % 2]); /* in either order */
    MPI_Start(&requests[1 - rank % 2]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Isendrecv(out, 1, MPI_INT, right, 0, in, 1, MPI_INT, left, 0, WORLD, requests);
    MPI_Wait(requests, IGNORE);
#endif
}

static void sends(void) {
    static char buffer[1024];
    int index, count, indices[4], done = 0;
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Bsend(out, 1, MPI_DOUBLE, right, 1, WORLD);
    MPI_Recv(in, 9, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);
    MPI_Irecv(in, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 2, WORLD, &requests[0]);
    MPI_Irecv(in + 1, 1, MPI_DOUBLE, left, 3, WORLD, &requests[1]);
    MPI_Barrier(WORLD);
    MPI_Rsend(out, 1, MPI_DOUBLE, right, 2, WORLD);
    MPI_Issend(out, 1, MPI_DOUBLE, right, 3, WORLD, &requests[2]);
    MPI_Isend(out, 1, MPI_DOUBLE, MPI_PROC_NULL, 3, WORLD, &requests[3]);
    MPI_Waitany(4, requests, &index, IGNORE);
    do
        MPI_Waitsome(4, requests, &count, indices, MPI_STATUSES_IGNORE);
    while (count != MPI_UNDEFINED);
    MPI_Sendrecv_replace(in, 2, MPI_INT, rank < 3 ? right : MPI_PROC_NULL, 4, rank ? left : MPI_PROC_NULL, 4, WORLD, IGNORE);

    MPI_Recv_init(in, 1, MPI_DOUBLE, left, 5, WORLD, &requests[0]);
    MPI_Ssend_init(out, 1, MPI_DOUBLE, right, 5, WORLD, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        for (done = 0; !done;)
            MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    }
    MPI_Wait(&requests[0], IGNORE); /* at rest */
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Message message;
    MPI_Isend(out, 3, MPI_DOUBLE, right, 6, WORLD, requests);
    MPI_Request_free(requests);
    MPI_Mprobe(MPI_ANY_SOURCE, 6, WORLD, &message, IGNORE);
    MPI_Mrecv(in, 3, MPI_DOUBLE, &message, IGNORE);

    MPI_Irecv(in, 1, MPI_DOUBLE, left, 99, WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, IGNORE);

    MPI_Request temporary; /* calls that complete at once may share a handle */
    for (int at = 0; at < 4; at++) {
        MPI_Isend(out, 1, MPI_DOUBLE, right, 7, WORLD, &temporary);
        requests[at] = temporary;
    }
    for (int at = 0; at < 4; at++)
        MPI_Recv(in, 1, MPI_DOUBLE, left, 7, WORLD, IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void communicators(void) {
    MPI_Comm half, bridge, merged, ring, copy, three;
    MPI_Group all, some;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Bcast(in, 1 + rank % 2, MPI_INT, 0, half);
    MPI_Intercomm_create(half, 0, WORLD, 3 - rank % 2, 8, &bridge);
    MPI_Bcast(in, 6, MPI_INT, rank % 2 ? 1 : rank ? MPI_PROC_NULL : MPI_ROOT, bridge);
    MPI_Allgather(out, 1 + rank % 2, MPI_INT, in, 2 - rank % 2, MPI_INT, bridge);
    MPI_Sendrecv(out, 1, MPI_INT, rank < 2, 9, in, 1, MPI_INT, MPI_ANY_SOURCE, 9, bridge, IGNORE);
    MPI_Intercomm_merge(bridge, rank % 2, &merged);
    MPI_Barrier(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);

    MPI_Cart_create(WORLD, 1, (int[]){4}, (int[]){1}, 0, &ring);
    MPI_Neighbor_alltoall(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, ring);
    MPI_Comm_idup(ring, &copy, requests);
    MPI_Wait(requests, IGNORE);
    MPI_Ibarrier(copy, requests);
    MPI_Wait(requests, IGNORE);

    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){3, 0, 1}, &some);
    if (rank != 2) {
        MPI_Comm_create_group(WORLD, some, 0, &three);
        MPI_Barrier(three);
    }
    for (int round = 0; round < rank; round++)
        MPI_Barrier(MPI_COMM_SELF);
}

static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }

static void unrecorded(void) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 8 * rank, out, 1, MPI_DOUBLE, IGNORE);
    MPI_File_iwrite_at(file, 64 + 8 * rank, out, 1, MPI_DOUBLE, requests);
    MPI_Wait(requests, IGNORE);
    MPI_File_close(&file);

    MPI_Win window;
    double *memory;
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Win_lock_all(0, window);
    MPI_Rput(out, 1, MPI_DOUBLE, right, 0, 1, MPI_DOUBLE, window, requests);
    MPI_Wait(requests, IGNORE);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    MPI_Grequest_start(query, release, cancel, NULL, requests);
    MPI_Grequest_complete(requests[0]);
    MPI_Wait(requests, IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 3) % 4;
    right = (rank + 1) % 4;
    collectives();
    sends();
    communicators();
    unrecorded();
    out[0] = rank;
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    assert(in[0] == 6);
    MPI_Finalize();
    return 0;
}
