/* A halo exchange in which rank 2 fails to come: `ring PATTERN FAULT STEP [barrier]`. For 6 ranks.
 *
 * Each pattern waits for several messages at once, of which only some have to do with rank 2. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int left, right;
static double out, in[2];

static void exchange(const char *pattern) {
    MPI_Request requests[4];
    int tag = strcmp(pattern, "any_tag") ? 0 : MPI_ANY_TAG, done = 0;
    if (!strcmp(pattern, "sendrecv")) {
        MPI_Sendrecv(&out, 1, MPI_DOUBLE, right, 0, in, 1, MPI_DOUBLE, left, 0, WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Irecv(&in[0], 1, MPI_DOUBLE, left, tag, WORLD, &requests[0]);
    MPI_Irecv(&in[1], 1, MPI_DOUBLE, right, tag, WORLD, &requests[1]);
    MPI_Isend(&out, 1, MPI_DOUBLE, left, 0, WORLD, &requests[2]);
    MPI_Isend(&out, 1, MPI_DOUBLE, right, 0, WORLD, &requests[3]);
    while (!strcmp(pattern, "testall") && !done)
        MPI_Testall(4, requests, &done, MPI_STATUSES_IGNORE);
    for (int turn = 0; !strcmp(pattern, "waitany") && turn < 4; turn++)
        MPI_Waitany(4, requests, &done, MPI_STATUS_IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int step = 0; step < 6; step++) {
        if (rank == 2 && step == atoi(argv[3]))
            break;
        exchange(argv[1]);
        if (argc > 4)
            MPI_Barrier(WORLD);
    }
    if (!strcmp(argv[2], "sleeps")) /* so do the ranks that get through, but nobody waits for those */
        sleep(600);
    return MPI_Finalize();
}
