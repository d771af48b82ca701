/* Files, windows, and calls that are recorded only if they last. The argument names the one fault
 * that rank 2 makes; without one, the program is correct. For three ranks. */

#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { STEPS = 5 };

static const char *fault = "";
static int rank, size, step;
static double value, *memory;
static MPI_Win window;
static MPI_File file;

static bool named(const char *name) { return !strcmp(fault, name); }

/* The last rank, in a late step. */
static bool does(const char *name) { return named(name) && rank == size - 1 && step == 3; }

static void end_step(void) { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, WORLD); }

static void put(int target) { MPI_Put(&value, 1, MPI_DOUBLE, target, 0, 1, MPI_DOUBLE, window); }

static void *write_aside(void *unused) {
    for (int round = 0; round < STEPS; round++)
        MPI_File_write_at_all(file, 8 * rank, &round, 1, MPI_INT, IGNORE);
    return NULL;
}

static void files(void) {
    MPI_Request request;
    if (MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) == MPI_SUCCESS)
        MPI_Abort(WORLD, 1);
    for (step = 0; step < STEPS; step++) {
        if (does("skips_open")) {
            end_step();
            continue;
        }
        MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, /* @open */
                      &file);
        MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
        MPI_File_write_at_all_begin(file, 8 * rank, &value, rank > 0, MPI_DOUBLE);
        MPI_File_write_at_all_end(file, &value, IGNORE);
        if (!does("skips_write"))
            MPI_File_write_ordered(file, &value, 1, MPI_DOUBLE, IGNORE); /* @write */
        if (does("adds_resize"))
            MPI_File_set_size(file, 64); /* @resize */
        end_step();
        MPI_File_close(&file);
    }
    /* A file's calls need keep no order with the communicator's. */
    MPI_File_open(WORLD, "data", MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_Request both[2];
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank % 2)
            MPI_Ibarrier(WORLD, &both[0]);
        else
            MPI_File_iread_at_all(file, 0, &value, 1, MPI_DOUBLE, &both[1]);
    }
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
    pthread_t writer;
    pthread_create(&writer, NULL, write_aside, NULL);
    for (int round = 0; round < STEPS; round++)
        end_step();
    pthread_join(writer, NULL);
    MPI_File_iwrite_at(file, 8 * rank, &value, 1, MPI_DOUBLE, &request);
    MPI_Wait(&request, IGNORE);
#if MPI_VERSION >= 4
    MPI_File_write_all_c(file, &value, 1, MPI_DOUBLE, IGNORE);
    MPI_Win_create_c(&value, sizeof value, sizeof value, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_free(&window);
#endif
    MPI_File_sync(file);
    MPI_File_close(&file);
}

static void fences(void) {
    for (step = 0; step < STEPS; step++) {
        if (!does("skips_fences")) {
            MPI_Win_fence(0, window); /* @fence */
            put((rank + 1) % size);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        }
        end_step();
    }
}

static MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    return one;
}

static void epochs(void) {
    int right = (rank + 1) % size, done = false;
    MPI_Group origin = group_of((rank + size - 1) % size), target = group_of(right);
    for (step = 0; step < STEPS; step++) {
        if (!does("skips_epoch")) {
            MPI_Win_post(origin, 0, window);
            MPI_Win_start(target, 0, window);
            put(right);
            if (!does("never_completes"))
                MPI_Win_complete(window);
            for (done = false; !done && (step == 1 || named("never_completes"));)
                MPI_Win_test(window, &done); /* @test */
            if (!done)
                MPI_Win_wait(window); /* @wait */
        }
        end_step();
    }
}

/* Returns once the lock is held, also where MPI would put that off. */
static void take(int target) {
    double seen;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window); /* @lock */
    MPI_Get(&seen, 1, MPI_DOUBLE, target, 0, 1, MPI_DOUBLE, window);
    MPI_Win_flush(target, window);
}

static void locks(void) {
    for (int round = 0; round < 1000; round++) { /* more than are recorded */
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
        MPI_Win_unlock(rank, window);
    }
    for (step = 0; step < STEPS; step++) {
        if (step % size == (rank + 1) % size) { /* in turns */
            take(0);
            if (!does("keeps_lock") && !does("sleeps_with_lock"))
                MPI_Win_unlock(0, window);
        }
        end_step();
        if (does("sleeps_with_lock"))
            pause(); /* @pause */
    }
    take(rank);
    if (named("crossed_locks")) {
        end_step();
        take((rank + 1) % size);
    }
    MPI_Win_unlock(rank, window);
}

static int do_nothing() { return MPI_SUCCESS; }

static void polls(void) {
    int found = false;
    if (rank == 0 && !named("never_sends"))
        MPI_Send(&value, 1, MPI_DOUBLE, size - 1, 0, WORLD);
    while (rank == size - 1 && !found)
        MPI_Iprobe(0, 0, WORLD, &found, IGNORE); /* @probe */
    if (found)
        MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, WORLD, IGNORE);
    if (named("waits_unrecorded") && rank == size - 1) {
        MPI_Request request;
        MPI_Grequest_start(do_nothing, do_nothing, do_nothing, NULL, &request);
        MPI_Wait(&request, IGNORE); /* @generalized */
    }
    end_step();
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    fault = argc > 1 ? argv[1] : "";
    polls();
    MPI_Win_allocate(sizeof value, sizeof value, MPI_INFO_NULL, WORLD, &memory, &window);
    fences();
    epochs();
    locks();
    MPI_Win_free(&window);
    files();
    MPI_Finalize();
    return 0;
}
