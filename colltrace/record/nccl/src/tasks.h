/* The calls that NCCL may yet report on, each known by a number.
 *
 * NCCL never says that it is done with a handle, so the newest tasks are kept in a ring. Those that
 * a graph has captured stay for good, since any replay names them. The caller holds the lock. */
#pragma once

#include <pthread.h>

#include "signatures.h"

enum { MAX_TASKS = 1 << 15 }; /* as in ../../torch/plugin_calls.py. Far above CUDA's queue */

typedef struct {
    word number;
    Signature signature;
    pthread_t caller;
    void *second_call, *second_launch; /* the other plugin's handles */
    bool captured, is_launched, is_by_main_thread;
    word made_ns;
    /* Once it is in the journal: */
    Lane *lane;
    word index, seq;
    bool promises_channels;
    int channels_begun, channels_ended;
} Task;

Task *task_add(const Signature *signature, bool captured); /* NULL if recording has stopped */
Task *task_find(word number);                              /* NULL for one that is too old */
word oldest_task(void), newest_task(void);                 /* in the ring */
