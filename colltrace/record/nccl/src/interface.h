/* NCCL's profiler interface, as far as the plugin reads it. tests/gpu/test_real_nccl.py holds this
 * to NCCL's own library.
 *
 * Versions 5 to 7 differ only by fields at the ends of reports, and by more kinds of report. In
 * version 4 the kind is one byte, which is the low one of ours, and a Launch ends before `group`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { OLDEST_VERSION = 4, NEWEST_VERSION = 7 };
enum { NCCL_OK = 0, NCCL_SYSTEM_ERROR = 2 };

/* The kinds of report, which are also the bits of the mask that asks for them. */
enum {
    PLAN = 1 << 0, /* the calls that one kernel carries out */
    COLLECTIVE_LAUNCH = 1 << 1,
    MESSAGE_LAUNCH = 1 << 2,
    PROXY_WORK = 1 << 3,
    PROXY_STEP = 1 << 4,
    PROXY_LOOP = 1 << 5,
    CHANNEL = 1 << 6, /* the device has begun one channel's part of a call */
    NETWORK_WORK = 1 << 7,
    GROUP_CALL = 1 << 8, /* the first of version 5 */
    COLLECTIVE_CALL = 1 << 9,
    MESSAGE_CALL = 1 << 10,
    FIRST_KIND_OF_V6 = 1 << 12, /* the copy engine's */
    FIRST_KIND_OF_V7 = 1 << 15, /* a phase of a CHANNEL */
};

typedef struct {
    uint64_t kind;
    void *parent; /* the handle that an earlier report was given */
    int rank;
    union {
        struct {
            bool captured;
            int depth; /* 1 for the group that NCCL puts around a lone call */
        } group_call;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            int root;
            void *stream;
            bool captured;
        } collective_call;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            void *stream;
            bool captured;
        } message_call;
        struct {
            uint64_t number;
            const char *function;
            const void *input, *output;
            size_t count;
            int root;
            const char *datatype;
            uint8_t channels, warps;
            const char *algorithm, *protocol;
            void *group;
        } collective_launch;
        struct {
            const char *function;
            const void *buffer;
            const char *datatype;
            size_t count;
            int peer;
            uint8_t channels;
            void *group;
        } message_launch;
    };
} Report;

typedef int InitV4(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                   int rank, void *logger);
typedef int InitV5(void **context, uint64_t id, int *mask, const char *name, int nodes, int size,
                   int rank, void *logger);

/* What a plugin exports as ncclProfiler_vN. */
typedef struct {
    const char *name;
    union {
        InitV4 *init_v4;
        InitV5 *init;
    };
    int (*start)(void *context, void **handle, Report *report);
    int (*stop)(void *handle);
    int (*update)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
} Interface;

/* The arguments of `init`. */
typedef struct {
    int version;
    uint64_t id; /* the same on all members */
    int *mask;   /* one for the whole process, which NCCL reads at each call */
    const char *name;
    int nodes, size, rank;
    void *logger;
} Creation;
