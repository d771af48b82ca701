#include "launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "framework.h"
#include "layout.h"
#include "text.h"

enum { MAX_ID_LENGTH = 80 };

static const char *first_set(const char *const names[]) {
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

#define FIRST_SET(...) first_set((const char *const[]){__VA_ARGS__, NULL})

int number_in(const char *name) {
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

/* Adds to the id. A long value gives its start, and a hash of the whole. */
static void add_to_id(Id id, const char *value) {
    if (!value)
        return;
    strncat(id, value, MAX_ID_LENGTH);
    if (strlen(value) > MAX_ID_LENGTH)
        sprintf(id + strlen(id), "-%08x", (unsigned)hash_bytes(0, value, strlen(value)));
}

/* A job that Slurm has requeued keeps its id. */
static void add_requeues(Id id) {
    int requeues = number_in("SLURM_RESTART_COUNT");
    if (requeues > 0)
        snprintf(id + strlen(id), sizeof(Id) - strlen(id), "-requeue%d", requeues);
}

void name_scheduler_job(Id id) {
    *id = 0;
    add_to_id(id, FIRST_SET("SLURM_JOB_ID"));
    if (*id)
        add_requeues(id);
}

/* All parts of a heterogeneous step are given the first part's job id. */
static void identify_slurm_step(Id id) {
    const char *job = FIRST_SET("SLURM_JOB_ID"), *step = FIRST_SET("SLURM_STEP_ID");
    if (job && step) {
        snprintf(id, sizeof(Id), "%.32s.%.16s", job, step);
        add_requeues(id);
    }
}

static void identify_pmix_job(Id id) {
    add_to_id(id, FIRST_SET("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"));
    if (!strncmp(id, "slurm.", strlen("slurm.")))
        add_requeues(id);
}

/* Intel's proxies form a tree, so they share no address. Its id is also a key to the network. */
static void identify_hydra_job(Id id) {
    char arguments[2048];
    const char *key = FIRST_SET("I_MPI_HYDRA_UUID");
    if (key)
        sprintf(id, "%012lx", hash_bytes(0, key, strlen(key)) >> 16);
    else
        add_to_id(id, hydra_address(arguments, sizeof arguments));
}

/* Many launchers set the PMI_* variables. Hydra may run its proxies as a step of Slurm's, or as
 * several, or be run in one itself: that step is not this launch. */
static void identify_other_job(Id id) {
    if (FIRST_SET("MPI_LOCALRANKID"))
        identify_hydra_job(id);
    if (!*id)
        add_to_id(id, FIRST_SET("PALS_APID", "FLUX_JOB_ID"));
    if (!*id && !FIRST_SET("MPI_LOCALRANKID", "MV2_COMM_WORLD_RANK"))
        identify_slurm_step(id);
}

/* The innermost launcher first: ranks inherit the variables of whatever started their launcher,
 * such as the batch script's SLURM_PROCID, or the PMIX_NAMESPACE of an interactive step. */
static const struct {
    const char *rank, *size;
    void (*identify)(Id id);
} LAUNCHERS[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", identify_pmix_job},
    {"PMI_RANK", "PMI_SIZE", identify_other_job},
    {"PMI_ID", "PMI_SIZE", identify_other_job},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", identify_other_job},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", identify_pmix_job},
    {"PALS_RANKID", "PMI_SIZE", identify_other_job},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", identify_other_job},
    {"ALPS_APP_PE", "PMI_SIZE", identify_other_job},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", identify_slurm_step},
};

static void name_job(Launch *launch) {
    const char *name = FIRST_SET("COLLTRACE_RUN");
    if (!name && *launch->meeting)
        name = launch->meeting;
    if (!name)
        name = FIRST_SET("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID");
    int length = sprintf(launch->job, name ? "%s-" : "%s", framework.name);
    add_to_id(launch->job, name);
    if (!name && launch->size > 0)
        sprintf(launch->job + length, "-n%d", launch->size);
}

static bool is_other_world(const Launch *launch) {
    if (number_in("PMI_SPAWNED") > 0 || FIRST_SET("OMPI_PARENT_PORT"))
        return true;
    if (number_in("RANK") < 0 || number_in("WORLD_SIZE") <= 0)
        return false;
    if (!FIRST_SET("TORCHELASTIC_RUN_ID"))
        return launch->rank < 0;
    /* torchrun's ranks inherit the variables of the task that started torchrun. MPI finds its peers
     * by those only if that launcher serves it, and there is one rank in each task. */
    bool is_served = FIRST_SET("PMI_RANK", "PMI_ID", "PMIX_RANK", "PMI_CONTROL_PORT");
    return !is_served || launch->size == 1 || number_in("LOCAL_WORLD_SIZE") > 1;
}

Launch read_launch(void) {
    Launch launch = {.rank = -1, .size = -1};
    for (size_t at = 0; at < LENGTH(LAUNCHERS) && launch.rank < 0; at++) {
        launch.rank = number_in(LAUNCHERS[at].rank);
        if (launch.rank >= 0) {
            launch.size = number_in(LAUNCHERS[at].size);
            LAUNCHERS[at].identify(launch.meeting);
        }
    }
    launch.other_world = is_other_world(&launch);
    name_job(&launch);
    return launch;
}
