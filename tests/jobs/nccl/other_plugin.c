/* A user's profiler plugin, of interface VERSION. It prints what it is told, and asks for $MASK. */
#include <stdio.h>
#include <stdlib.h>

#include "interface.h"

static int join(void **context, int *mask, uint64_t id, int size, int rank) {
    static char own;
    printf("told: init of %d of %d\n", rank, size);
    *context = &own;
    *mask = atoi(getenv("MASK"));
    return getenv("DECLINE") ? NCCL_SYSTEM_ERROR : NCCL_OK;
}

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                   int rank, void *logger) {
    return join(context, mask, id, size, rank);
}

static int init_v5(void **context, uint64_t id, int *mask, const char *name, int nodes, int size,
                   int rank, void *logger) {
    return join(context, mask, id, size, rank);
}

static int kind_of(void *handle) { return handle ? *(int *)handle : 0; }

static int start(void *context, void **handle, Report *report) {
    int *kind = *handle = malloc(sizeof *kind);
    *kind = VERSION == 4 ? (uint8_t)report->kind : report->kind;
    printf("told: start of %d under %d\n", *kind, kind_of(report->parent));
    return NCCL_OK;
}

static int stop(void *handle) {
    printf("told: stop of %d\n", kind_of(handle));
    return NCCL_OK;
}

static int update(void *handle, int state, void *arguments) {
    printf("told: state %d of %d\n", state, kind_of(handle));
    return NCCL_OK;
}

static int finalize(void *context) {
    printf("told: finalize\n");
    return fflush(stdout);
}

#if VERSION == 4
Interface ncclProfiler_v4 = {"other", {.init_v4 = init_v4}, start, stop, update, finalize};
#elif VERSION == 5
Interface ncclProfiler_v5 = {"other", {.init = init_v5}, start, stop, update, finalize};
#endif
