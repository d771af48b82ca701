/* A thread of the job that is cancelled inside the library would end at a place where it cannot
 * without the library, and might take the lock with it. */
#pragma once

#include <pthread.h>

static inline int disable_cancellation(void) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void restore_cancellation(int *state) { pthread_setcancelstate(*state, NULL); }

/* Holds until the end of the block. */
#define WITHOUT_CANCELLATION                                                                       \
    __attribute__((cleanup(restore_cancellation))) int cancel_state = disable_cancellation()
