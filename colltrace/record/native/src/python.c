#include "python.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "journal.h"
#include "modules.h"
#include "stacks.h"

enum { MAX_KNOWN = 1 << 14 };

/* Found at run time, like MPI's functions, so that one build serves every Python. */
#define PYTHON_API(X)                                                                              \
    X(int, PyGILState_Ensure, void) X(void, PyGILState_Release, int)                               \
    X(void *, PyGILState_GetThisThreadState, void) X(void *, PyThreadState_GetFrame, void *)       \
    X(void *, PyFrame_GetBack, void *) X(void *, PyFrame_GetCode, void *)                          \
    X(int, PyFrame_GetLineNumber, void *) X(void, Py_DecRef, void *)                               \
    X(void *, PyObject_CallNoArgs, void *) X(long, PyLong_AsLong, void *)                          \
    X(void *, PyErr_Occurred, void) X(void, PyErr_Fetch, void **, void **, void **)                \
    X(void, PyErr_Restore, void *, void *, void *) X(void, PyErr_Clear, void)                      \
    X(int, Py_AddPendingCall, int (*)(void *), void *) X(int, PyErr_ExceptionMatches, void *)  \
    X(int, PyGILState_Check, void)

#define X(result, name, ...) static result (*name)(__VA_ARGS__);
PYTHON_API(X)
#undef X

/* The GIL guards these. */
static int (*place_in)(void *frame);
static void *_Atomic describe_stack;
static _Atomic bool has_left;
static Table known;
static void *interruption[3];
static void **recursion_error;

/* `keep` holds on to the code objects, so that no other takes their addresses. */
static word stack_key(void *state, bool keep) {
    word key = 0;
    for (void *frame = PyThreadState_GetFrame(state), *outer; frame; frame = outer) {
        void *code = PyFrame_GetCode(frame);
        key = mix(mix(key, (word)code), place_in(frame));
        if (!keep)
            Py_DecRef(code);
        outer = PyFrame_GetBack(frame);
        Py_DecRef(frame);
    }
    return key;
}

static int raise_interruption(void *unused) {
    PyErr_Restore(interruption[0], interruption[1], interruption[2]);
    interruption[0] = NULL;
    return -1;
}

/* A signal handler ran in the recorder's Python code and raised: the job must still get that. Not
 * so if there was merely no room for that code's frames. */
static void defer_interruption(void) {
    bool is_main_thread = syscall(SYS_gettid) == getpid();
    if (interruption[0] || !is_main_thread || PyErr_ExceptionMatches(*recursion_error))
        return PyErr_Clear();
    PyErr_Fetch(&interruption[0], &interruption[1], &interruption[2]);
    Py_AddPendingCall(raise_interruption, NULL);
}

static uint32_t look_up(void *state) {
    word key = stack_key(state, false);
    uint32_t ref = table_get(&known, key);
    if (ref && thread.named)
        return ref;
    void *result = PyObject_CallNoArgs(describe_stack);
    if (!result) {
        defer_interruption();
        return 0;
    }
    ref = PyLong_AsLong(result);
    Py_DecRef(result);
    bool may_keep = ref && !(ref & IN_HANDLER); /* the next exception may be another */
    if (may_keep && known.count < MAX_KNOWN && !table_get(&known, key))
        table_put(&known, stack_key(state, true), ref);
    return ref;
}

__attribute__((noinline)) uint32_t python_stack(void) {
    void *state = describe_stack && !thread.in_python ? PyGILState_GetThisThreadState() : NULL;
    if (!state)
        return 0;
    unlock();
    thread.in_python = true;
    int gil = PyGILState_Ensure();
    uint32_t ref = describe_stack && !PyErr_Occurred() ? look_up(state) : 0;
    PyGILState_Release(gil);
    thread.in_python = false;
    lock();
    return ref;
}

static int call_python(void *callable) {
    void *result = PyObject_CallNoArgs(callable);
    Py_DecRef(result);
    return result ? 0 : -1;
}

void python_run(void *callable) {
    if (thread.in_python)
        return;
    unlock();
    thread.in_python = true;
    int gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && call_python(callable))
        defer_interruption();
    PyGILState_Release(gil);
    thread.in_python = false;
    lock();
}

void python_run_soon(void *callable) { Py_AddPendingCall(call_python, callable); }

bool python_knows_thread(void) { return PyGILState_GetThisThreadState(); }

bool python_is_held(void) { return python_knows_thread() && PyGILState_Check(); }

bool is_interpreter(const char *path) { return !strcmp(path, module_name((word)Py_DecRef)); }

bool python_has_left(void) { return has_left; }

bool python_find(void) {
    bool complete = true;
#define X(result, name, ...) complete &= !!(name = dlsym(RTLD_DEFAULT, #name));
    PYTHON_API(X)
#undef X
    complete &= !!(recursion_error = dlsym(RTLD_DEFAULT, "PyExc_RecursionError"));
    place_in = dlsym(RTLD_DEFAULT, "PyFrame_GetLasti"); /* since 3.11, and quicker than the line */
    if (!place_in)
        place_in = PyFrame_GetLineNumber;
    return complete;
}

/* `describe` returns the ref of its caller's stack. NULL detaches. Called with the GIL. */
EXPORT bool colltrace_attach(void *describe) {
    bool complete = python_find();
    describe_stack = complete ? describe : NULL;
    has_left = !describe;
    journal.unmanaged = describe_stack;
    return complete;
}

EXPORT void colltrace_name_thread(const char *name) {
    snprintf(thread.name, sizeof thread.name, "%s", name);
    thread.name_hash = *name ? hash_bytes(0, name, strlen(name)) : 0;
    thread.named = true;
}

EXPORT void colltrace_keep_stack(uint32_t ref, const char *line) {
    lock();
    stack_keep(ref, line);
    unlock();
}

/* `stack` is the ref that the slots use, or 0. */
EXPORT void colltrace_append(const Slot *slots, size_t size, uint32_t stack) {
    if (!journal.open)
        return;
    lock();
    stack_define(stack);
    write_slots(slots, size / sizeof *slots);
    unlock();
}

EXPORT void colltrace_save(void) {
    lock();
    journal_save();
    unlock();
}

EXPORT word colltrace_last_call_ns(void) { return journal.last_call_ns; }

EXPORT const char *colltrace_name(void) {
    lock(); /* the name is written under it */
    const char *name = *claimed_name() ? claimed_name() : NULL;
    unlock();
    return name;
}

EXPORT unsigned colltrace_finished_segments(void) {
    lock();
    unsigned finished = journal.segment - journal.open;
    unlock();
    return finished;
}

/* Finishes the open segment. mpi4py calls MPI_Finalize when Python is gone: that needs another. */
EXPORT void colltrace_finish_segment(void) {
    lock();
    bool may_call_again = framework.finalized && !*framework.finalized;
    if (journal.open && !may_call_again)
        journal_close();
    else if (journal.open)
        journal_rotate();
    unlock();
}
