/* What NCCL calls, on any of its threads or the job's.
 *
 * A report on a call that we record gets a handle of ours. Any other keeps the handle that the
 * user's plugin gave it, or none. */

#include <errno.h>
#include <stdlib.h>

#include "calls.h"
#include "device.h"
#include "framework.h"
#include "host.h"
#include "journal.h"

/* A handle of ours is no address: it has these top bits, then its sort, then a number. */
enum { SORT_SHIFT = 46, MARK_SHIFT = 48, MARK = 0xc011 };
typedef enum { NOT_OURS, OF_CALL, OF_LAUNCH, OF_CHANNEL } Sort;

typedef struct {
    word task;
    void *second;
} Channel;

static Table channels; /* those under way, by number */
static word last_channel;
static int *_Atomic masks[NEWEST_VERSION + 1]; /* NCCL's, by the version of its interface */

static void *handle_for(Sort sort, word number) {
    return (void *)((word)MARK << MARK_SHIFT | (word)sort << SORT_SHIFT | number);
}

static Sort sort_of(void *handle) {
    return (word)handle >> MARK_SHIFT == MARK ? (word)handle >> SORT_SHIFT & 3 : NOT_OURS;
}

static word number_in_handle(void *handle) {
    return sort_of(handle) ? (word)handle & (((word)1 << SORT_SHIFT) - 1) : 0;
}

/* Where the user's plugin's handle for one of ours is kept; NULL if that is forgotten. */
static void **place_of_second(void *handle) {
    if (sort_of(handle) == OF_CHANNEL) {
        Channel *channel = table_find(&channels, number_in_handle(handle));
        return channel ? &channel->second : NULL;
    }
    Task *task = task_find(number_in_handle(handle));
    if (!task)
        return NULL;
    return sort_of(handle) == OF_CALL ? &task->second_call : &task->second_launch;
}

static void *second_of(void *handle) {
    if (!sort_of(handle))
        return handle;
    void **place = place_of_second(handle);
    return place ? *place : NULL;
}

/* After each report too, since the user's plugin may change its wishes, and we may have stopped. */
static void update_mask(int version) {
    int wanted = (journal.open ? wanted_reports(version) : 0) | second_mask();
    if (__atomic_load_n(masks[version], __ATOMIC_RELAXED) != wanted)
        __atomic_store_n(masks[version], wanted, __ATOMIC_RELAXED);
}

static void tick(void) {
    comms_define();
    report_stalls();
}

static int create(void **context, const Creation *creation) {
    Second second = second_join(creation);
    lock();
    *context = comm_create(creation, second);
    if (*context && creation->size > 1) {
        int lowest, places = comm_places(creation->id, &lowest);
        host_join(creation, lowest, places, tick);
        comms_define();
    }
    unlock();
    masks[creation->version] = creation->mask;
    update_mask(creation->version);
    return *context ? NCCL_OK : NCCL_SYSTEM_ERROR;
}

static void *begin_channel(word task_number) {
    Task *task = task_find(task_number);
    Channel *channel = task ? calloc(1, sizeof *channel) : NULL;
    if (!channel || !table_put(&channels, ++last_channel, (word)channel)) {
        free(channel);
        return NULL;
    }
    channel->task = task_number;
    channel_began(task);
    return handle_for(OF_CHANNEL, last_channel);
}

static void end_channel(word number) {
    Channel *channel = table_find(&channels, number);
    if (!channel)
        return;
    Task *task = task_find(channel->task);
    if (task && journal.open)
        channel_ended(task);
    table_remove(&channels, number);
    free(channel);
}

/* Our handle for a report, or NULL. */
static void *record(Comm *comm, const Report *report, int kind, Entry entry) {
    word number, parent = number_in_handle(report->parent);
    switch (kind) {
    case GROUP_CALL:
        begin_group(report);
        return NULL;
    case COLLECTIVE_CALL:
    case MESSAGE_CALL:
        number = record_call(comm, report, kind, entry);
        return number ? handle_for(OF_CALL, number) : NULL;
    case COLLECTIVE_LAUNCH:
    case MESSAGE_LAUNCH:
        number = record_launch(comm, report, kind, parent, entry);
        return number ? handle_for(OF_LAUNCH, number) : NULL;
    case CHANNEL:
        return begin_channel(parent);
    default:
        return NULL;
    }
}

static void keep_second(void *ours, void *theirs) {
    lock();
    void **place = place_of_second(ours);
    if (place)
        *place = theirs;
    unlock();
}

static void *start_report(void *context, Report *report, int version, Entry entry) {
    int kind = version == 4 ? (uint8_t)report->kind : (int)report->kind;
    lock();
    Comm *comm = comm_find(context);
    void *ours = comm && journal.open ? record(comm, report, kind, entry) : NULL;
    void *parent = second_of(report->parent);
    unlock();
    if (!comm)
        return NULL;
    void *theirs = second_start(&comm->second, report, kind, parent, version);
    if (ours && theirs)
        keep_second(ours, theirs);
    update_mask(version);
    if (ours || theirs)
        return ours ? ours : theirs;
    /* Version 4 reports no launch of a plan that has no handle. This one names no task. */
    return version == 4 && kind == PLAN ? handle_for(OF_LAUNCH, 0) : NULL;
}

static int stop(void *handle) {
    if (sort_of(handle)) {
        int error = errno;
        void *ours = handle;
        lock();
        handle = second_of(ours);
        if (sort_of(ours) == OF_CHANNEL)
            end_channel(number_in_handle(ours));
        unlock();
        errno = error;
    }
    second_stop(handle);
    return NCCL_OK;
}

static int update(void *handle, int state, void *arguments) {
    if (sort_of(handle)) {
        lock();
        handle = second_of(handle);
        unlock();
    }
    second_update(handle, state, arguments);
    return NCCL_OK;
}

static int finalize(void *context) {
    lock();
    Comm *comm = comm_find(context);
    if (comm)
        comm_end(comm);
    unlock();
    if (comm)
        second_leave(&comm->second);
    return NCCL_OK;
}

#define START(version)                                                                             \
    static int start_v##version(void *context, void **handle, Report *report) {                    \
        int error = errno;                                                                         \
        Entry entry = {(word)__builtin_return_address(0), (word)__builtin_frame_address(0)};       \
        *handle = start_report(context, report, version, entry);                                   \
        errno = error;                                                                             \
        return NCCL_OK;                                                                            \
    }

#define PLUGIN(version)                                                                            \
    START(version)                                                                                 \
    static int init_v##version(void **context, uint64_t id, int *mask, const char *name,           \
                               int nodes, int size, int rank, void *logger) {                      \
        return create(context, &(Creation){version, id, mask, name, nodes, size, rank, logger});   \
    }                                                                                              \
    EXPORT Interface ncclProfiler_v##version = {                                                   \
        "colltrace", {.init = init_v##version}, start_v##version, stop, update, finalize,          \
    };

PLUGIN(5)
PLUGIN(6)
PLUGIN(7)

START(4)

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                   int rank, void *logger) {
    return create(context, &(Creation){4, id, mask, name, nodes, size, rank, logger});
}

EXPORT Interface ncclProfiler_v4 = {"colltrace", {init_v4}, start_v4, stop, update, finalize};
