/* Six all-reduces, of which the last has another size on the rank that the argument names. */
#include <nccl.h>
#include <stdlib.h>

int ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
int ncclAllReduce
    (const void *in, void *out, size_t count, int type, int op, ncclComm_t comm, void *stream);
void fake_skip_transfers(void);

int main(int argc, char **argv) {
    int rank = atoi(getenv("SLURM_PROCID")), size = atoi(getenv("SLURM_STEP_NUM_TASKS"));
    float data[16];
    ncclComm_t comm;
    ncclCommInitRank(&comm, size, (ncclUniqueId){"all"}, rank);
    fake_skip_transfers();
    for (int step = 0; step < 6; step++) {
        size_t count = step == 5 && rank == atoi(argv[1]) ? 16 : 8;
        ncclAllReduce(data, data, count, ncclFloat32, ncclSum, comm, NULL);
    }
    return 0;
}
