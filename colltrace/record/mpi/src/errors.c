/* MPI's own verdict on a call. By default an error ends the process, so the call never returns it.
 *
 * No error handler is touched. MPICH and Open MPI each find theirs through a few functions that
 * they export, and these stand in front of those. So they also see calls that have no wrapper. */

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "calls.h"
#include "config.h"
#include "error_codes.h"
#include "julia.h"
#include "lifetime.h"
#include "modules.h"
#include "sites.h"

/* Where the program entered MPI, on this thread's stack. */
typedef struct {
    word inside; /* an address in the outermost frame of MPI's */
    word caller; /* the return address beyond it, and beyond any wrapper */
    Origin origin;
    bool wrapped;
} Entry;

static const char *const FAULT_NAMES[] = {
    [OTHER_FAULT] = "other", [INVALID] = "invalid", [TRUNCATED] = "truncated",
    [BEFORE_INIT] = "before_init", [AFTER_FINALIZE] = "after_finalize",
};
static const char *const SYSTEM[] = {"libc.so", "libc-", "ld-", "ld64", NULL};
static const char *const MPI_LIBRARIES[] = {"libmpi", NULL};

/* The errors whose handler has returned before, by place. A loop may make any number of them. */
static Table survived;
static __thread bool raising; /* the thread is in an error's handler */
static __thread bool asking; /* a question of ours may itself be an error */

static bool is_ours(word address) { return module_name(address) == module_name((word)is_ours); }

static bool is_in(word address, const char *const libraries[]) {
    return starts_with_any(base_name(module_name(address)), libraries);
}

/* Finds the first frame that is neither ours nor the C library's. */
static _Unwind_Reason_Code visit_own(struct _Unwind_Context *context, void *found) {
    word address = *(word *)found = _Unwind_GetIP(context);
    return is_ours(address) || is_in(address, SYSTEM) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static _Unwind_Reason_Code visit_mpi(struct _Unwind_Context *context, void *argument) {
    Entry *entry = argument;
    word address = _Unwind_GetIP(context);
    if (!entry->inside && is_in(address, SYSTEM))
        return _URC_NO_REASON;
    entry->origin = framework.classify(address);
    if (entry->origin != FROM_MPI) {
        entry->caller = address;
        return _URC_END_OF_STACK;
    }
    entry->wrapped = is_ours(address);
    if (!entry->wrapped)
        entry->inside = address;
    return _URC_NO_REASON;
}

/* As the program knows it. MPICH says "internal_Send", and a symbol may be "PMPI_Send". */
static void name_function(char *name, size_t size, const char *given) {
    bool is_bindings = given && strstr(given, "_f2c"); /* on the way to the function meant */
    const char *rest = given && !is_bindings ? strchr(given, '_') : NULL;
    snprintf(name, size, "MPI%s%s", rest && rest[-1] == 'X' ? "X" : "", rest ? rest : "");
}

/* MPICH says only to look at the statuses of a call that completes several requests. */
static int first_error(const Call *call, int code) {
    if (!call || !is_in_statuses(code))
        return code;
    const int *status = (const int *)ARGUMENT(call, 's');
    if (!status || (word)status == abi.ignored_status)
        return code;
    int count = HAS(call, 'j') ? *(const int *)ARGUMENT(call, 'i') : INT(call, 'k');
    for (int at = 0; at < count; at++, status += abi.status_ints)
        if (fault_of(status[abi.source_at + 2]) == TRUNCATED)
            return status[abi.source_at + 2];
    return code;
}

/* Python's stack takes the GIL, whose holder may await the lock that MPICH holds at an error.
 * Julia's may wait for its other threads likewise. */
static uint32_t stack_at(const Entry *entry, Call *call, bool is_mpi_running) {
    static Api unwrapped = {.op = NO_OP};
    if ((entry->origin == FROM_MPI4PY || has_julia) && is_mpi_running)
        return call ? call->stack : 0;
    return stack_of(call ? call : &(Call){.api = &unwrapped, .caller = entry->caller,
                                          .origin = entry->origin});
}

static void write_error(const char *api, Fault fault, const char *message, uint32_t stack,
                        const Call *call) {
    Text text = {0};
    stack = stack_define(stack);
    begin_record(&text, "mpi_error");
    field_number(&text, "time_ns", now_ns());
    field_string(&text, "api", api);
    field_string(&text, "fault", FAULT_NAMES[fault]);
    field_string(&text, "message", message);
    field_number(&text, "stack", stack);
    if (call && call->issued)
        field_number(&text, "call", call->issued->call);
    write_record(&text);
}

/* Gives a key for the error and its place; 0 if nothing was written. */
static word note_error(const char *function, Fault fault, const char *message) {
    Entry entry = {0};
    char api[64];
    lock();
    if (fault == BEFORE_INIT)
        open_journal();
    if (journal.open)
        _Unwind_Backtrace(visit_mpi, &entry);
    if (!entry.caller)
        return unlock(), 0;
    Call *call = entry.wrapped ? thread.call : NULL;
    if (call && call->caller != entry.caller)
        call = NULL; /* one that MPI made itself */
    name_function(api, sizeof api, call ? name_of(call->api) : function);
    uint32_t stack = stack_at(&entry, call, fault < BEFORE_INIT);
    word key = mix(mix(entry.caller, stack), fault);
    if (table_get(&survived, key))
        return unlock(), 0;
    write_error(api, fault, message, stack, call);
    if (call && call->issued && fault == INVALID)
        refuse_early(call, message);
    journal_save();
    unlock();
    return key;
}

static void note_return(word key) {
    Text text = {0};
    lock();
    table_put(&survived, key, true);
    begin_record(&text, "resumed");
    field_number(&text, "time_ns", now_ns());
    write_record(&text);
    unlock();
}

/* For an error that MPI raises because it is not running. */
static void note_untimely_call(const char *function, word inside) {
    int initialized;
    if (!given_folder() || thread.locking || has_sessions)
        return;
    abi_find(inside);
    if (finalized)
        note_error(function, AFTER_FINALIZE, "");
    else if (abi.known && !journal.open && ASK(Initialized, AT(initialized)) && !initialized)
        note_error(function, BEFORE_INIT, "");
}

static word note_code(const char *function, int code) {
    char message[MAX_ERROR_LENGTH];
    if (!journal.open || thread.locking || asking || finalized)
        return 0;
    asking = true;
    code = first_error(thread.call, code);
    Fault fault = fault_of(code);
    explain_error(code, message);
    asking = false;
    return note_error(function, fault, message);
}

/* They take at most five arguments. A handler may throw, and then the thread has left its call. */
typedef int Raise(word, word, word, word, word, ...);

static int raise_error(Raise *next, const word a[5], word function, int code) {
    word key = note_code((const char *)function, code);
    Call *call = thread.call;
    thread.call = NULL;
    raising = true;
    int result = next(a[0], a[1], a[2], a[3], a[4]);
    raising = false;
    thread.call = call;
    if (key)
        note_return(key);
    return result;
}

#define CALLER ((word)__builtin_return_address(0))
#define FIND_NEXT(name)                                                                            \
    static Raise *_Atomic next;                                                                    \
    if (!next)                                                                                     \
    next = find_elsewhere(#name, CALLER)

#define MPICH_RAISES(name)                                                                         \
    EXPORT int name(word object, word function, word code) {                                       \
        FIND_NEXT(name);                                                                           \
        return raise_error(next, (word[5]){object, function, code}, function, code);               \
    }

MPICH_RAISES(MPIR_Err_return_comm)
MPICH_RAISES(MPIR_Err_return_win)
MPICH_RAISES(MPIR_Err_return_group)
MPICH_RAISES(MPIR_Err_return_session)

/* Open MPI 5 comes here without a handler or an object when it is not running. */
EXPORT int ompi_errhandler_invoke(word handler, word object, word kind, word code, word function) {
    FIND_NEXT(ompi_errhandler_invoke);
    if (!handler && !object)
        note_untimely_call((const char *)function, CALLER);
    return raise_error(next, (word[5]){handler, object, kind, code, function}, function, code);
}

/* And Open MPI 4 comes here, without a communicator. The last two are optional texts. */
EXPORT void ompi_mpi_errors_are_fatal_comm_handler(word comm, word code, word function, word more) {
    FIND_NEXT(ompi_mpi_errors_are_fatal_comm_handler);
    if (!comm && !code)
        note_untimely_call((const char *)function, CALLER);
    next(comm, code, function, more, 0);
}

/* MPICH just exits when it is not running, or an assertion fails. So does any relative of it whose
 * functions cannot be stood in front of. This comes before the journal is closed. */
__attribute__((destructor)) static void look_at_exit(void) {
    word address = 0;
    Entry entry = {0};
    Dl_info symbol = {0};
    if (given_folder() && !thread.locking)
        _Unwind_Backtrace(visit_own, &address);
    if (!is_in(address, MPI_LIBRARIES))
        return;
    abi_find(address);
    _Unwind_Backtrace(visit_mpi, &entry);
    dladdr((void *)entry.inside - 1, &symbol);
    if (!journal.open || finalized)
        note_untimely_call(symbol.dli_sname, address);
    else if (!raising && !thread.call) /* a call that is recorded tells its own line */
        note_error(symbol.dli_sname, OTHER_FAULT, "");
}
