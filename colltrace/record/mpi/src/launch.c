#include "launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "layout.h"
#include "text.h"

/* The innermost launcher first: mpiexec's ranks inherit the batch script's SLURM_PROCID. */
static const struct {
    const char *rank, *size;
} LAUNCHERS[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"PMI_ID", "PMI_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
    {"PALS_RANKID", "PMI_SIZE"},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    {"ALPS_APP_PE", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

static const char *first_set(const char *const names[]) {
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

#define FIRST_SET(...) first_set((const char *const[]){__VA_ARGS__, NULL})

static int number_in(const char *name) {
    const char *value = FIRST_SET(name);
    char *end = NULL;
    long number = value ? strtol(value, &end, 10) : -1;
    return value && !*end && 0 <= number && number < MAX_RANKS ? number : -1;
}

/* Hydra gives ranks no job id, but the proxy on each host is told the same address of mpiexec. */
static const char *hydra_address(char *arguments, size_t capacity) {
    struct ucred proxy;
    socklen_t length = sizeof proxy;
    if (getsockopt(number_in("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &proxy, &length))
        return NULL;
    char path[40];
    snprintf(path, sizeof path, "/proc/%d/cmdline", (int)proxy.pid);
    char *end = arguments + read_kernel_file(path, arguments, capacity);
    for (char *at = arguments, *next; at < end; at = next) {
        next = at + strlen(at) + 1;
        if (!strcmp(at, "--control-port") && next < end)
            return next;
    }
    return NULL;
}

static void name_job(Launch *launch) {
    char arguments[2048];
    const char *id = FIRST_SET("COLLTRACE_RUN", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                               "PALS_APID", "FLUX_JOB_ID");
    const char *step = NULL;
    if (!id)
        id = hydra_address(arguments, sizeof arguments);
    if (!id) {
        id = FIRST_SET("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID");
        /* Under mpiexec, only the ranks on other hosts may be in a step. */
        step = FIRST_SET("MPI_LOCALRANKID") ? NULL : FIRST_SET("SLURM_STEP_ID");
    }
    if (id && strlen(id) > 80)
        snprintf(launch->job, sizeof launch->job, "mpi-%.80s-%08x", id,
                 (unsigned)hash_bytes(0, id, strlen(id)));
    else if (id)
        snprintf(launch->job, sizeof launch->job, "mpi-%s%s%.16s", id, step ? "." : "",
                 step ? step : "");
    else
        snprintf(launch->job, sizeof launch->job, launch->size > 0 ? "mpi-n%d" : "mpi",
                 launch->size);
}

Launch read_launch(void) {
    Launch launch = {.rank = -1, .size = -1};
    for (size_t at = 0; at < LENGTH(LAUNCHERS) && launch.rank < 0; at++) {
        launch.rank = number_in(LAUNCHERS[at].rank);
        launch.size = launch.rank < 0 ? -1 : number_in(LAUNCHERS[at].size);
    }
    launch.other_world = number_in("PMI_SPAWNED") > 0 || FIRST_SET("OMPI_PARENT_PORT") ||
                         (launch.rank < 0 && number_in("RANK") >= 0 && number_in("WORLD_SIZE") > 0);
    name_job(&launch);
    return launch;
}
