#include "device.h"

#include "calls.h"
#include "host.h"
#include "journal.h"

/* As for torch's calls, in ../../torch/device/progress.py. */
enum { STALL_NS = SECOND / 4 * 5, REPEAT_NS = 2 * SECOND };

static const char UNLAUNCHED[] =
    "a send or receive waited for NCCL to connect, which names the peer only afterwards: a rank "
    "that is shown at such a line may be waiting for its peer";

static bool is_finished(const Task *task) { return task->seq < task->lane->finished; }

void channel_began(Task *task) {
    task->channels_begun++;
    task->signature.comm->reports_channels = true;
}

/* A call's channels begin together. NCCL's own count of them is not always that of its reports. */
void channel_ended(Task *task) {
    if (task->signature.comm->misreports_channels)
        return;
    if (++task->channels_ended < task->channels_begun || !task->lane || is_finished(task))
        return;
    task->lane->finished = task->seq + 1;
    task->lane->moved_ns = now_ns();
    write_event(DONE, task->lane->moved_ns, task->index, 0, 0, UPPER_BOUND);
}

/* Some kernels, and the copy engine, report no channels: their silence says nothing. */
static bool would_show_its_end(const Task *task) {
    if (task->signature.comm->misreports_channels)
        return false;
    if (task->channels_begun)
        return true;
    return task->promises_channels && task->signature.comm->reports_channels;
}

static void report_if_stalled(const Task *task, word now) {
    Lane *lane = task->lane;
    if (lane->looked_ns == now) /* it is behind an older call */
        return;
    lane->looked_ns = now;
    bool is_recent = now - task->made_ns < STALL_NS || now - lane->moved_ns < STALL_NS;
    if (is_recent || now - lane->reported_ns < REPEAT_NS)
        return;
    lane->reported_ns = now;
    write_event(PENDING, now, task->index, 0, 0, task->channels_begun ? REACHED : UNREACHED);
}

/* Messages are numbered in the order in which they are recorded, so none may pass an older one. */
static void report_unlaunched(Task *message, word now) {
    static word blocked_ns;
    if (blocked_ns != now && record_unlaunched(message))
        return;
    blocked_ns = now;
    host_add_limit(UNLAUNCHED);
}

/* Whether more may have to be said of it. */
static bool look_at(Task *task, word now) {
    if (task->signature.comm->has_ended)
        return false;
    if (task->lane) {
        if (is_finished(task))
            return false;
        if (would_show_its_end(task))
            report_if_stalled(task, now);
        return true;
    }
    if (!task->is_launched && now - task->made_ns > STALL_NS)
        report_unlaunched(task, now);
    return !task->is_launched;
}

void report_stalls(void) {
    static word first_open;
    word now = now_ns();
    if (first_open < oldest_task())
        first_open = oldest_task();
    for (word number = first_open; number <= newest_task(); number++) {
        Task *task = task_find(number);
        bool is_open = task && look_at(task, now);
        if (!is_open && number == first_open)
            first_open++;
    }
}
