#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "process.h"

static bool is_by_communicator;
static uint64_t first_id;

/* A launcher gives a rank to each of its tasks, and that task's own workers all inherit it. */
static bool is_worker_of_a_task(void) {
    char path[32];
    struct stat own, parent;
    sprintf(path, "/proc/%d/exe", (int)getppid());
    if (stat("/proc/self/exe", &own) || stat(path, &parent))
        return false;
    return own.st_dev == parent.st_dev && own.st_ino == parent.st_ino;
}

static void name_job(Launch *launch, const char *fallback) {
    const char *name = getenv("COLLTRACE_RUN");
    snprintf(launch->job, sizeof launch->job, "nccl-%.80s", name && *name ? name : fallback);
}

/* torchrun's variables, which people also set by hand. Its ranks inherit those of any srun above. */
static bool read_torchrun(Launch *launch) {
    char fallback[16];
    *launch = (Launch){.rank = number_in("RANK"), .size = number_in("WORLD_SIZE")};
    if (number_in("MASTER_PORT") > 0)
        sprintf(fallback, "port%d", number_in("MASTER_PORT"));
    else
        sprintf(fallback, "n%d", launch->size);
    name_job(launch, fallback);
    return 0 <= launch->rank && launch->rank < launch->size;
}

Launch place_in_job(const Creation *first) {
    Launch launch;
    if (read_torchrun(&launch))
        return launch;
    launch = read_launch();
    if (0 <= launch.rank && launch.rank < launch.size && !is_worker_of_a_task())
        return launch;
    char fallback[16];
    is_by_communicator = true;
    first_id = first->id;
    launch = (Launch){.rank = first->rank, .size = first->size};
    sprintf(launch.meeting, "%016lx", first_id);
    sprintf(fallback, "%.8s", launch.meeting);
    name_job(&launch, fallback);
    return launch;
}

void note_more_gpus(const Creation *creation, int lowest, int places) {
    if (!is_by_communicator || creation->id != first_id)
        return;
    bool is_block = creation->size % places == 0 && lowest % places == 0;
    if (is_block)
        process_joined(lowest / places, creation->size / places);
    else
        process_joined(lowest, creation->size);
}
