#include "process.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "config.h"
#include "files.h"
#include "framework.h"
#include "journal.h"
#include "libraries.h"
#include "lineage.h"
#include "settings.h"
#include "warning.h"

enum { MAX_NAME_LENGTH = 48 };
static const char NAME_CHARACTERS[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";

Launch launch;

static Text identity, libraries, limits; /* fields that every segment repeats */
static word unique;
static int attempt;

/* Python's packages load libraries that they never use, so analysis must know of it. */
static void add_python_version(Text *text) {
    const char *(*get_version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    char version[16];
    if (get_version && sscanf(get_version(), "%15s", version) == 1)
        field_string(text, "python", version);
}

static void describe_identity(void) {
    char host[HOST_NAME_MAX + 1] = "", clock[64];
    struct timespec wall;
    gethostname(host, HOST_NAME_MAX);
    read_kernel_file("/proc/sys/kernel/random/boot_id", clock, sizeof clock);
    clock[strcspn(clock, "\n")] = 0;
    clock_gettime(CLOCK_REALTIME, &wall);
    field_number(&identity, "started_wall_ns", (word)wall.tv_sec * SECOND + wall.tv_nsec);
    field_number(&identity, "started_ns", now_ns());
    field_string(&identity, "host", host);
    field_number(&identity, "pid", getpid());
    field_string(&identity, "clock", clock);
    unique = hash_bytes(0, identity.data, identity.size) >> 16;
    field_string(&identity, "scheduler_host", getenv("SLURMD_NODENAME"));
    Id scheduler_job;
    name_scheduler_job(scheduler_job);
    field_string(&identity, "scheduler_job", scheduler_job);
    add_pid_namespace(&identity);
    add_lineage(&identity);
    field_string(&identity, "capture", framework.capture);
    field(&identity, "versions");
    text_add(&identity, "{");
    field_string(&identity, "colltrace", COLLTRACE_VERSION);
    field_string(&identity, framework.version_name, framework.version);
    add_python_version(&identity);
    const char *(*julia_version)(void) = dlsym(RTLD_DEFAULT, "jl_ver_string");
    field_string(&identity, "julia", julia_version ? julia_version() : NULL);
    dlerror(); /* leave the job no error of ours */
    text_add(&identity, "}");
    if (framework.more_fields) {
        text_comma(&identity);
        text_add(&identity, framework.more_fields);
    }
    add_settings(&identity);
    add_libraries(&libraries);
}

static bool choose_name(void) {
    char stem[MAX_NAME_LENGTH + 16], rank[24], name[MAX_NAME_SIZE];
    snprintf(stem, sizeof stem, "%.*s", MAX_NAME_LENGTH, launch.job);
    for (char *at = stem; *(at += strspn(at, NAME_CHARACTERS));)
        *at = '_';
    if (strlen(launch.job) > MAX_NAME_LENGTH)
        sprintf(stem + MAX_NAME_LENGTH, "-%08x",
                (unsigned)hash_bytes(0, launch.job, strlen(launch.job)));
    if (launch.rank < 0)
        sprintf(rank, "p%012lx", unique);
    else
        sprintf(rank, "r%d", launch.rank);
    for (attempt = 0;; attempt++) {
        snprintf(name, sizeof name, "%s-%d-%s", stem, attempt, rank);
        if (claim_name(name))
            return true;
        if (errno != EEXIST)
            return false;
    }
}

static void write_process(void) {
    char run[sizeof launch.job + 16];
    Text text = {.broken = identity.broken || libraries.broken || limits.broken};
    snprintf(run, sizeof run, "%s-%d", launch.job, attempt);
    begin_record(&text, "process");
    field_string(&text, "name", claimed_name());
    field_string(&text, "framework", framework.name);
    field_string(&text, "run", run);
    field_string(&text, "job", launch.job);
    field_string(&text, "meeting", launch.meeting);
    if (launch.rank >= 0)
        field_number(&text, "rank", launch.rank);
    if (launch.size > 0)
        field_number(&text, "world_size", launch.size);
    if (journal.step)
        field_number(&text, "step", journal.step);
    if (limits.size) {
        field(&text, "limits");
        text_add(&text, "[");
        text_add(&text, limits.data);
        text_add(&text, "]");
    }
    const Text *parts[] = {&identity, &libraries};
    for (size_t at = 0; at < LENGTH(parts) && !text.broken; at++) {
        text_comma(&text);
        text_add(&text, parts[at]->data);
    }
    write_record(&text);
}

bool process_begin(void) {
    clock_begin();
    describe_identity();
    if (!read_config() || !make_folders() || !choose_name()) {
        warn_once("cannot record this job, which runs on: %.300s: %s", given_folder(),
                  strerror(errno));
        return false;
    }
    journal_begin(write_process);
    return journal.open;
}

void process_joined(int rank, int size) {
    if (size == 1 && launch.size != 1) { /* on its own, whatever a launcher meant */
        size_t length = strnlen(launch.job, sizeof launch.job - 16);
        sprintf(launch.job + length, "-%012lx", unique);
        sprintf(launch.meeting, "alone-%012lx", unique);
    }
    launch.rank = rank;
    launch.size = size;
    text_free(&libraries);
    add_libraries(&libraries);
    write_process();
}

void process_add_limit(const char *limit) {
    if (limits.data && strstr(limits.data, limit))
        return;
    text_comma(&limits);
    text_string(&limits, limit);
    write_process();
}
