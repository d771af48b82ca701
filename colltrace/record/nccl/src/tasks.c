#include "tasks.h"

#include <stdlib.h>

#include "journal.h"

enum { MAX_CAPTURED = 1 << 20 };
static const word CAPTURED = (word)1 << 44; /* in a task's number */

static Task *ring;
static Table captured_tasks;
static word last_number;

static Task *add_captured(word number) {
    Task *task = captured_tasks.count < MAX_CAPTURED ? malloc(sizeof *task) : NULL;
    if (task && table_put(&captured_tasks, number, (word)task))
        return task;
    free(task);
    return NULL;
}

static Task *add_to_ring(word number) {
    if (!ring)
        ring = calloc(MAX_TASKS, sizeof *ring);
    return ring ? &ring[number % MAX_TASKS] : NULL;
}

Task *task_add(const Signature *signature, bool captured) {
    if (!journal.open)
        return NULL;
    word number = captured ? CAPTURED + captured_tasks.count : ++last_number;
    Task *task = captured ? add_captured(number) : add_to_ring(number);
    if (!task) {
        journal_cut("there is no room for more of NCCL's calls");
        return NULL;
    }
    *task = (Task){number, *signature, pthread_self(), .captured = captured, .made_ns = now_ns()};
    return task;
}

Task *task_find(word number) {
    if (number & CAPTURED)
        return table_find(&captured_tasks, number);
    Task *task = ring && number ? &ring[number % MAX_TASKS] : NULL;
    return task && task->number == number ? task : NULL;
}

word oldest_task(void) { return last_number > MAX_TASKS ? last_number - MAX_TASKS + 1 : 1; }

word newest_task(void) { return last_number; }
