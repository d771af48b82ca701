/* 128 weights are reconciled with one MPI_Iallreduce each. Odd ranks never configured eight of
 * them and issue only 120 calls, so even ranks hang in MPI_Wait while odd ranks are in the barrier.
 *
 * With the argument "garbage", nobody sets the unused requests to MPI_REQUEST_NULL either, and odd
 * ranks wait on whatever the heap held. With "healthy", all ranks skip the same weights. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHTS = 128, WIDTH = 64, EPOCHS = 3 };

struct weight {
    int size;
    double data[WIDTH];
    MPI_Request request;
};

static MPI_Comm comm;

static void start_reconciling(struct weight *w) {
    MPI_Iallreduce(MPI_IN_PLACE, w->data, w->size, MPI_DOUBLE, MPI_SUM, comm, &w->request);
}

static void finish_reconciling(struct weight *w) {
    MPI_Wait(&w->request, MPI_STATUS_IGNORE);
}

static void reconcile(struct weight *model) {
    for (int i = 0; i < WEIGHTS; i++)
        if (model[i].size > 0)
            start_reconciling(&model[i]);
    for (int i = 0; i < WEIGHTS; i++)
        finish_reconciling(&model[i]);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    comm = MPI_COMM_WORLD;
    MPI_Comm_rank(comm, &rank);
    const char *variant = argc > 1 ? argv[1] : "";
    int skips = rank % 2 == 1 || !strcmp(variant, "healthy");

    struct weight *model = malloc(WEIGHTS * sizeof *model);
    memset(model, 0xa5, WEIGHTS * sizeof *model);
    for (int i = 0; i < WEIGHTS; i++) {
        model[i].size = skips && i % 16 == 5 ? 0 : WIDTH;
        for (int j = 0; j < model[i].size; j++)
            model[i].data[j] = i + rank;
        if (strcmp(variant, "garbage"))
            model[i].request = MPI_REQUEST_NULL;
    }

    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        reconcile(model);
        MPI_Barrier(comm);
    }
    free(model);
    MPI_Finalize();
    return 0;
}
