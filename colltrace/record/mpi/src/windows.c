#include "windows.h"

#include <stdlib.h>

#include "calls.h"
#include "collectives.h"
#include "recorders.h"
#include "sites.h"
#include "watched.h"

/* Of locks and unlocks with no other call between them. Later ones are only watched, so that a
 * rank which spins on a lock does not push its history out of the trace. */
enum { MAX_LOCKS_IN_A_ROW = 512 };

/* A rank's epochs with one peer, counted from the window's creation. */
typedef struct {
    word started, completed, posted;
} Epochs;

typedef struct {
    Comm *comm;
    Table locks;  /* by target or ANY, from the request on: 1 + exclusive, and above it the stack */
    Table epochs; /* by peer */
    Members accessed; /* the targets of the open access epoch */
    word written;     /* a hash of its last record, and of that one's segment */
} Window;

static Table by_handle;

#define EACH_CELL(cell, table)                                                                     \
    for (Cell *cell = (table)->cells; cell && cell <= (table)->cells + (table)->mask; cell++)      \
        if (cell->value)

static Window *window_of(const Call *call) {
    return finalized ? NULL : table_find(&by_handle, HANDLE(call, 'y'));
}

static void add_locks(Text *text, const Window *window) {
    field(text, "locks");
    text_add(text, "[");
    EACH_CELL(cell, &window->locks) {
        text_comma(text);
        text_add(text, "{");
        field_number(text, "target", (int)cell->key);
        field_flag(text, "exclusive", (uint32_t)cell->value - 1);
        field_number(text, "stack", stack_define(cell->value >> 32));
        text_add(text, "}");
    }
    text_add(text, "]");
}

static void add_epochs(Text *text, const Window *window) {
    field(text, "epochs");
    text_add(text, "[");
    EACH_CELL(cell, &window->epochs) {
        const Epochs *epochs = (const Epochs *)cell->value;
        text_comma(text);
        text_add(text, "{");
        field_number(text, "peer", cell->key);
        field_number(text, "started", epochs->started);
        field_number(text, "completed", epochs->completed);
        field_number(text, "posted", epochs->posted);
        text_add(text, "}");
    }
    text_add(text, "]");
}

static void write_window(Window *window) {
    if (!window->written && !window->locks.count && !window->epochs.count)
        return;
    Text text = {0};
    begin_record(&text, "window");
    field_number(&text, "group", window->comm->ref);
    add_locks(&text, window);
    add_epochs(&text, window);
    word hash = hash_bytes(journal.segment, text.data, text.size);
    if (hash == window->written)
        return text_free(&text);
    window->written = hash;
    comm_define(window->comm);
    field_number(&text, "time_ns", now_ns());
    write_record(&text);
}

void write_windows(void) {
    EACH_CELL(cell, &by_handle)
        write_window((Window *)cell->value);
}

int record_window_create(Call *call) {
    Comm *comm;
    int result = perform_attach(call, "window", &comm);
    Window *window = comm ? calloc(1, sizeof *window) : NULL;
    if (window) {
        window->comm = comm;
        table_put(&by_handle, handle_at(ARGUMENT(call, 'Y')), (word)window);
    } else if (comm) {
        journal_cut("out of memory");
    }
    return result;
}

int record_window_free(Call *call) {
    word handle = ARGUMENT(call, 'Y') ? handle_at(ARGUMENT(call, 'Y')) : 0;
    Window *window = finalized ? NULL : table_find(&by_handle, handle);
    if (!window)
        return pass_unrecorded(call);
    write_window(window);
    int result = perform_on(call, window->comm);
    if (result != SUCCESS)
        return result;
    if (table_find(&by_handle, handle) == window) /* another thread may have the handle since */
        table_remove(&by_handle, handle);
    EACH_CELL(cell, &window->epochs)
        free((Epochs *)cell->value);
    table_clear(&window->epochs);
    table_clear(&window->locks);
    comm_release(window->comm);
    free(window->accessed.ranks);
    free(window);
    return result;
}

int record_window_collective(Call *call) {
    Window *window = window_of(call);
    return window ? perform_on(call, window->comm) : pass_unrecorded(call);
}

/* ANY for a call on all targets. NONE for MPI_PROC_NULL, and for a rank that MPI will refuse. */
static int target_of(const Call *call, const Window *window) {
    int target = INT(call, 'p');
    if (!HAS(call, 'p'))
        return ANY;
    bool is_member = 0 <= target && target < window->comm->shape.size;
    return is_member ? world_rank(window->comm, target) : NONE;
}

static int perform_locking(Call *call, Comm *comm, int target) {
    static word last_ns, in_a_row;
    in_a_row = journal.last_call_ns == last_ns ? in_a_row + 1 : 0;
    if (in_a_row >= MAX_LOCKS_IN_A_ROW)
        return pass_watched_as(call, call->api->op, comm, target);
    Signature signature = signature_for(call, comm);
    signature.peer = target;
    int result = perform(call, &signature, 1, &(Refusal){""});
    last_ns = journal.last_call_ns;
    return result;
}

int record_lock(Call *call) {
    Window *window = window_of(call);
    int target = window ? target_of(call, window) : NONE;
    if (target == NONE)
        return pass_unrecorded(call);
    bool exclusive = HAS(call, 'l') && INT(call, 'l') == abi.exclusive_lock;
    word stack = stack_of(call);
    bool is_new = !table_get(&window->locks, target);
    if (is_new)
        table_put(&window->locks, target, stack << 32 | (1 + exclusive));
    int result = perform_locking(call, window->comm, target);
    if (result != SUCCESS && is_new)
        table_remove(&window->locks, target);
    return result;
}

int record_unlock(Call *call) {
    Window *window = window_of(call);
    int target = window ? target_of(call, window) : NONE;
    if (target == NONE)
        return pass_unrecorded(call);
    int result = perform_locking(call, window->comm, target);
    if (result == SUCCESS)
        table_remove(&window->locks, target);
    return result;
}

/* MPI may put off taking a lock, or waiting for a post, until a transfer or a flush. */
int watch_access(Call *call) {
    Window *window = window_of(call);
    int target = window ? target_of(call, window) : NONE;
    if (target == NONE)
        return pass_unrecorded(call);
    int result = pass_watched_as(call, WIN_ACCESS, window->comm, target);
    if (result == SUCCESS)
        request_unrecorded(call, false);
    return result;
}

static Epochs *epochs_with(Window *window, int peer) {
    static Epochs lost;
    Epochs *epochs = table_find(&window->epochs, peer);
    if (epochs)
        return epochs;
    epochs = calloc(1, sizeof *epochs);
    if (epochs && table_put(&window->epochs, peer, (word)epochs))
        return epochs;
    journal_cut("out of memory");
    return &lost;
}

int record_post(Call *call) {
    Window *window = window_of(call);
    if (!window)
        return pass_unrecorded(call);
    Members origins = members_of_group(HANDLE(call, 'x'));
    for (int at = 0; at < origins.count; at++)
        epochs_with(window, origins.ranks[at])->posted++;
    free(origins.ranks);
    return perform_on(call, window->comm);
}

int record_epoch_start(Call *call) {
    Window *window = window_of(call);
    if (!window)
        return pass_unrecorded(call);
    Members targets = members_of_group(HANDLE(call, 'x'));
    for (int at = 0; at < targets.count; at++)
        epochs_with(window, targets.ranks[at])->started++;
    free(window->accessed.ranks);
    window->accessed = targets;
    return perform_on(call, window->comm);
}

int record_complete(Call *call) {
    Window *window = window_of(call);
    if (!window)
        return pass_unrecorded(call);
    int result = perform_on(call, window->comm);
    for (; result == SUCCESS && window->accessed.count; window->accessed.count--)
        epochs_with(window, window->accessed.ranks[window->accessed.count - 1])->completed++;
    return result;
}

int watch_epoch_test(Call *call) {
    Window *window = window_of(call);
    return window ? pass_watched_as(call, WIN_WAIT, window->comm, NONE) : pass_unrecorded(call);
}
