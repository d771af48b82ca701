#include "calls.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host.h"
#include "journal.h"

static const char NO_REDUCE_OP[] =
    "the reduce op of calls that NCCL reported: it does not tell a plugin";
static const char NO_COMPLETION[] =
    "whether the device finished the calls that NCCL reported: set COLLTRACE_NCCL_PLUGIN=device";
static const char NO_REPLAYS[] =
    "the replays of some calls to NCCL in CUDA graphs: set COLLTRACE_NCCL_PLUGIN=device";
static const char MERGED_BROADCASTS[] =
    "what the device did after a broadcast that bypassed torch: set NCCL_ALLGATHERV_ENABLE=0";
static const char NO_LINES[] = "the Python lines of calls that native code made to NCCL";
static const char SEVERAL_GPUS[] =
    "a process with several GPUs in one communicator is one rank: only the collectives of its "
    "first GPU are recorded";
static const char UNKNOWN_CALLER[] =
    "calls on a nonblocking communicator that bypass torch: before 2.28, NCCL hides who makes them";

static __thread struct {
    bool is_explicit;
    word first_message;
} group; /* the one that this thread has open */
static word next_call;

static bool is_device_asked_for(void) {
    static _Atomic enum { UNREAD, NO, YES } answer;
    if (answer == UNREAD) {
        const char *value = getenv("COLLTRACE_NCCL_PLUGIN");
        answer = value && !strcasecmp(value, "device") ? YES : NO;
    }
    return answer == YES;
}

/* Version 4 cannot tell a replay from a call, and only with channels does every rank report it. */
static bool follows_device(int version) { return version == 4 || is_device_asked_for(); }

int wanted_reports(int version) {
    int calls = version == 4 ? 0 : COLLECTIVE_CALL | MESSAGE_CALL;
    return calls | MESSAGE_LAUNCH | (follows_device(version) ? COLLECTIVE_LAUNCH | CHANNEL : 0);
}

void begin_group(const Report *report) {
    group.is_explicit = report->group_call.depth > 1;
    group.first_message = 0;
}

static bool is_main_thread(void) {
    static __thread pid_t own_id;
    if (!own_id)
        own_id = syscall(SYS_gettid);
    return own_id == getpid();
}

static void add_origin(Signature *signature, Caller caller) {
    if (may_take_gil(caller)) {
        signature->stack = host_python_stack();
        return;
    }
    /* What waits for Python's next visit comes after torch's calls of the meantime. */
    signature->detached = host.relays || !is_main_thread();
    if (caller.kind == BY_NOBODY)
        return;
    if (host.has_python)
        host_add_limit(NO_LINES);
    else
        signature->stack = caller.stack;
}

static bool is_recorded(const Comm *comm, const Operation *operation) {
    if (!operation || comm->size == 1)
        return false;
    if (!comm->is_shared)
        return true;
    host_add_limit(SEVERAL_GPUS);
    return !comm->is_represented && operation->lane == COLLECTIVE;
}

static void add_limits(const Signature *signature) {
    if (signature->operation->reduces)
        host_add_limit(NO_REDUCE_OP);
    if (!follows_device(signature->comm->version))
        host_add_limit(NO_COMPLETION);
}

static void issue(Task *task) {
    const Signature *signature = &task->signature;
    const Operation *operation = signature->operation;
    word peer = operation->lane == COLLECTIVE ? 0 : signature->party;
    task->lane = lane_of(group_of(signature), peer << 2 | operation->lane);
    if (!task->lane)
        return journal_cut("out of memory");
    add_limits(signature);
    uint32_t ref = signature_define(signature);
    task->index = next_call++;
    task->seq = task->lane->issued++;
    journal.last_call_ns = now_ns();
    write_event(CALL, journal.last_call_ns, task->index, task->seq + 1, ref, 0);
    write_event(DONE, journal.last_call_ns, task->index, 0, 0, ENQUEUED);
}

/* ncclAlltoAll and its like are many messages in one group that is not the caller's. */
static void join_group(Task *message) {
    Task *first = task_find(group.first_message);
    if (first)
        first->signature.batched = message->signature.batched = true;
    else
        group.first_message = message->number;
}

static Signature describe_call(Comm *comm, const Report *report, int kind, bool *captured) {
    Signature signature = {comm, .has_stream = true, .batched = group.is_explicit};
    if (kind == COLLECTIVE_CALL) {
        signature.operation = operation_named(report->collective_call.function);
        signature.datatype = datatype_named(report->collective_call.datatype);
        signature.count = report->collective_call.count;
        signature.party = report->collective_call.root;
        signature.stream = (word)report->collective_call.stream;
        *captured = report->collective_call.captured;
    } else {
        signature.operation = operation_named(report->message_call.function);
        signature.datatype = datatype_named(report->message_call.datatype);
        signature.count = report->message_call.count;
        signature.stream = (word)report->message_call.stream;
        *captured = report->message_call.captured;
    }
    return signature;
}

/* From 2.29 on, NCCL reports no launch of such a call and does not count its kernel. From then on,
 * it takes the end of an earlier kernel for that of each call on the communicator. */
static bool is_merged_broadcast(const Signature *signature) {
    if (signature->comm->version < 6 || strcmp(signature->operation->op, "broadcast"))
        return false;
    const char *merges = getenv("NCCL_ALLGATHERV_ENABLE");
    return !merges || strcmp(merges, "0");
}

/* Not so a message, whose peer NCCL may name only at a replay. */
static bool is_handed_over(const Signature *signature, Caller caller) {
    if (!host.relays || signature->operation->lane != COLLECTIVE || !may_take_gil(caller))
        return false;
    add_limits(signature);
    return host_hand_over(signature_define(signature));
}

word record_call(Comm *comm, const Report *report, int kind, Entry entry) {
    Caller caller = caller_at(entry);
    if (caller.kind == BY_TORCH && host.torch_is_recorded)
        return 0;
    bool captured;
    Signature signature = describe_call(comm, report, kind, &captured);
    if (!is_recorded(comm, signature.operation))
        return 0;
    if (follows_device(comm->version) && is_merged_broadcast(&signature)) {
        comm->misreports_channels = true;
        host_add_limit(MERGED_BROADCASTS);
    }
    if (captured && is_handed_over(&signature, caller))
        return 0;
    if (captured && !follows_device(comm->version)) {
        host_add_limit(NO_REPLAYS);
        return 0;
    }
    add_origin(&signature, caller);
    Task *task = task_add(&signature, captured);
    if (!task)
        return 0;
    word number = task->number;
    if (kind == MESSAGE_CALL) {
        task->is_by_main_thread = is_main_thread();
        join_group(task);
    } else if (!captured) {
        issue(task);
        if (may_take_gil(caller))
            host_flush();
    }
    return number;
}

/* A message that is alone in its group cannot be to its own sender. */
bool record_unlaunched(Task *message) {
    Signature *signature = &message->signature;
    if (signature->comm->size != 2 || signature->batched)
        return false;
    signature->party = !signature->comm->place;
    signature->detached |= !message->is_by_main_thread; /* this thread does not know its name */
    issue(message);
    return true;
}

/* Decided once, by its first call: a later one may be launched on the driver's thread by chance. */
static bool is_ours_in_version_4(Comm *comm, Caller caller) {
    if (comm->owner == UNDECIDED) {
        bool may_be_torchs = caller.kind == BY_TORCH || caller.kind == BY_NOBODY;
        comm->owner = host.torch_is_recorded && may_be_torchs ? TORCHS : OURS;
        if (comm->owner == TORCHS && caller.kind == BY_NOBODY)
            host_add_limit(UNKNOWN_CALLER);
    }
    return comm->owner == OURS;
}

/* Nothing shows whether a message is alone in its group, so none is taken to wait for another. */
static Signature describe_launch(Comm *comm, const Report *report, int kind) {
    Signature signature = {comm, .batched = kind == MESSAGE_LAUNCH};
    if (kind == MESSAGE_LAUNCH) {
        signature.operation = operation_named(report->message_launch.function);
        signature.datatype = datatype_named(report->message_launch.datatype);
        signature.count = report->message_launch.count;
        return signature;
    }
    const Operation *operation = operation_named(report->collective_launch.function);
    bool only_copies = operation && !operation->reduces; /* which NCCL does as int8 */
    signature.operation = operation;
    signature.datatype = only_copies ? &BYTES : datatype_named(report->collective_launch.datatype);
    signature.count = report->collective_launch.count;
    signature.party = report->collective_launch.root;
    return signature;
}

static Task *task_of_version_4(Comm *comm, const Report *report, int kind, Entry entry) {
    if (comm->owner == TORCHS)
        return NULL;
    Caller caller = caller_at(entry);
    Signature signature = describe_launch(comm, report, kind);
    if (!is_ours_in_version_4(comm, caller) || !is_recorded(comm, signature.operation))
        return NULL;
    add_origin(&signature, caller);
    return task_add(&signature, false);
}

/* A launch on the capturing thread is NCCL preparing the graph; any other is a replay. */
static Task *task_of_parent(word parent) {
    Task *task = task_find(parent);
    if (!task) {
        journal_cut("NCCL held back more calls than the plugin keeps");
        return NULL;
    }
    bool is_callers_thread = pthread_equal(task->caller, pthread_self());
    if (!task->captured) {
        task->signature.detached |= !is_callers_thread;
        return task;
    }
    if (is_callers_thread)
        return NULL;
    Signature replay = task->signature;
    replay.replayed = replay.detached = true;
    replay.has_stream = false;
    return task_add(&replay, false);
}

word record_launch(Comm *comm, const Report *report, int kind, word parent, Entry entry) {
    Task *task = NULL;
    if (comm->version == 4)
        task = task_of_version_4(comm, report, kind, entry);
    else if (parent)
        task = task_of_parent(parent);
    if (!task)
        return 0;
    word number = task->number;
    task->is_launched = true;
    if (kind == COLLECTIVE_LAUNCH)
        task->promises_channels = report->collective_launch.channels > 0;
    else
        task->signature.party = report->message_launch.peer;
    bool stays_here = kind == MESSAGE_LAUNCH && task->signature.party == comm->place;
    if (task->lane || stays_here)
        return number;
    issue(task);
    if (host.relays && !task->signature.detached && may_take_gil(caller_at(entry)))
        host_flush();
    return number;
}
