/* This process's journal, in the layout of colltrace/format/journal.py.
 *
 * One lock guards it and all other state of the library. Its holder never calls MPI or Python.
 */
#pragma once

#include <stdatomic.h>

#include "clock.h"
#include "layout.h"
#include "text.h"

typedef struct {
    volatile bool locking; /* holds or awaits the lock, so that a signal handler must not */
    bool in_python;        /* is asking Python for its stack */
    bool named;
    int depth; /* of calls that it has forwarded to MPI */
    struct Call *call; /* the innermost of those */
    char name[48];
    word name_hash;
} Thread;

typedef struct {
    atomic_bool open;
    unsigned segment; /* counts from 1, where the files count from 0 */
    bool unmanaged;   /* someone else keeps the trace under its cap */
    word last_call_ns, last_event_ns, step;
} Journal;

extern __thread Thread thread;
extern Journal journal;

/* Segments change only here, so a definition and its use land in the same one. */
void lock(void);
bool lock_in_handler(void); /* gives up soon, and starts no segment */
void unlock(void);

void journal_begin(void (*write_opening)(void)); /* which starts every segment */
void journal_divert(void (*take)(Slot slot));    /* in place of that: there is no file */
void journal_rotate(void);
void journal_close(void);
void journal_cut(const char *reason);
void journal_abandon(void); /* in a forked child */
void journal_save(void);    /* puts on file what would else die with the process */
void journal_share(void);   /* with other hosts. For one thread, which does not hold the lock */

void write_event(int kind, word time_ns, word call, word value, uint32_t ref, int detail);
void write_slots(const Slot *slots, size_t count);
void write_line(const char *line);
void write_record(Text *text); /* ends the record and frees the text */
