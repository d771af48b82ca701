/* Prints the nanoseconds that a call takes, recorded and not, for each pattern and message size.
 *
 * Both are timed in one process, in alternating batches: the unrecorded ones call MPI's own
 * functions, which dlsym finds behind the preloaded library. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 21, FRAMES = 10, MAX_BYTES = 1 << 20 };

typedef struct {
    typeof(MPI_Allreduce) *allreduce;
    typeof(MPI_Alltoall) *alltoall;
    typeof(MPI_Send) *send;
    typeof(MPI_Recv) *recv;
} Mpi;

typedef void Pattern(const Mpi *mpi, int bytes);

static int rank, size;
static float in[MAX_BYTES], out[MAX_BYTES];

static void allreduce(const Mpi *mpi, int bytes) {
    mpi->allreduce(out, in, bytes / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void alltoall(const Mpi *mpi, int bytes) {
    mpi->alltoall(out, bytes / 4, MPI_FLOAT, in, bytes / 4, MPI_FLOAT, MPI_COMM_WORLD);
}

static void pingpong(const Mpi *mpi, int bytes) {
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank)
            mpi->send(out, bytes / 4, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD);
        else
            mpi->recv(in, bytes / 4, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* A rank on its own never waits, so its processor time is the steadier measure. */
static double now_ns(void) {
    struct timespec now;
    clock_gettime(size == 1 ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static double time_batch(Pattern *pattern, const Mpi *mpi, int bytes, int frames) {
    if (frames) /* a stack deeper than the default depth */
        return time_batch(pattern, mpi, bytes, frames - 1);
    int rounds = 4 + 16384 / (1 + bytes / 256);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now_ns();
    for (int round = 0; round < rounds; round++)
        pattern(mpi, bytes);
    return (now_ns() - start) / rounds / (pattern == pingpong ? 2 : 1);
}

static int ascending(const void *left, const void *right) {
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static void compare(const char *name, Pattern *pattern, const Mpi *plain, int bytes) {
    const Mpi recorded = {MPI_Allreduce, MPI_Alltoall, MPI_Send, MPI_Recv};
    double times[2][BATCHES];
    for (int batch = 0; batch < BATCHES; batch++)
        for (int traced = 0; traced < 2; traced++)
            times[traced][batch] = time_batch(pattern, traced ? &recorded : plain, bytes, FRAMES);
    for (int traced = 0; traced < 2; traced++)
        qsort(times[traced], BATCHES, sizeof(double), ascending);
    if (rank == 0)
        printf("%s %d %.1f %.1f\n", name, bytes, times[0][BATCHES / 2], times[1][BATCHES / 2]);
}

int main(int argc, char **argv) {
    Dl_info info;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_size"), &info);
    void *library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    Mpi plain = {dlsym(library, "MPI_Allreduce"), dlsym(library, "MPI_Alltoall"),
                 dlsym(library, "MPI_Send"), dlsym(library, "MPI_Recv")};
    for (int at = 1; at < argc; at++) {
        compare("allreduce", allreduce, &plain, atoi(argv[at]));
        if (size == 2) {
            compare("alltoall", alltoall, &plain, atoi(argv[at]));
            compare("ping-pong", pingpong, &plain, atoi(argv[at]));
        }
    }
    MPI_Finalize();
    return 0;
}
