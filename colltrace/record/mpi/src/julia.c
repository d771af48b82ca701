/* Asking Julia takes milliseconds, so each stack is asked for once. The answer also says which
 * words of the thread's stack tell it from others: the return addresses, and the interpreter's
 * frame, which holds its current statement. The next call follows those through a tree. */

#include "julia.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "config.h"
#include "ending.h"
#include "journal.h"
#include "modules.h"
#include "stacks.h"

enum { MAX_NODES = 1 << 15, MAX_CLUES = 256, MAX_SLOT_SEARCH = 64, MAX_FRAME_WORDS = 1 << 20 };

/* Found at run time, like MPI's functions, so that one build serves every Julia. */
#define JULIA_API(X)                                                                               \
    X(void *, jl_get_pgcstack, void) X(int, jl_generating_output, void)                            \
    X(void *, jl_eval_string, const char *) X(void *, jl_backtrace_from_here, int, int)            \
    X(void *, jl_call3, void *, void *, void *, void *) X(void *, jl_box_uint64, word)             \
    X(const char *, jl_string_ptr, void *) X(int, jl_gc_enable, int)                               \
    X(void *, jl_cstr_to_string, const char *)                                                     \
    X(int8_t, jl_gc_unsafe_enter, void) X(void, jl_gc_unsafe_leave, int8_t)                        \
    X(void, jl_gc_disable_finalizers_internal, void) X(void, jl_gc_enable_finalizers_internal, void)

#define X(result, name, ...) static result (*name)(__VA_ARGS__);
JULIA_API(X)
#undef X

/* The words to read next; or none, and then the stack is known. */
typedef struct {
    const word *words;
    uint32_t count, ref;
} Node;

typedef struct {
    int8_t state;
    int collects, error;
} Visit;

static const char *const RUNTIME[] = {"libjulia", "libc.so", "libc-", "libpthread", "ld-", NULL};

bool has_julia;

static void *describe; /* the function of julia.jl */
static atomic_bool has_stopped;
static __thread bool visiting;
static Node nodes[MAX_NODES];
static size_t node_count;
static Table tree, refs_by_frames;

/* No collection and no finalizer may run meanwhile: they could free what the call is given. */
static Visit enter_julia(void) {
    Visit visit = {.error = errno};
    unlock();
    visiting = true;
    visit.state = jl_gc_unsafe_enter();
    jl_gc_disable_finalizers_internal();
    visit.collects = jl_gc_enable(false);
    return visit;
}

static void leave_julia(Visit visit) {
    jl_gc_enable(visit.collects);
    jl_gc_enable_finalizers_internal();
    jl_gc_unsafe_leave(visit.state);
    visiting = false;
    lock();
    errno = visit.error;
}

static void stop_asking(void) { has_stopped = true; }

static bool find_api(void) {
    bool complete = dlsym(RTLD_DEFAULT, "jl_eval_string");
#define X(result, name, ...) complete = complete && (name = find_elsewhere(#name, 0));
    JULIA_API(X)
#undef X
    dlerror(); /* leave the job no error of ours */
    return complete;
}

void julia_find(void) {
    unlock(); /* a thread inside dlopen may be calling MPI */
    bool is_usable = find_api() && jl_get_pgcstack() && !jl_generating_output();
    lock();
    if (!is_usable)
        return;
    Visit visit = enter_julia();
    void *include = jl_eval_string("Base.include_string");
    void *module = jl_eval_string("Core.Module(:colltrace)");
    if (include && module)
        describe = jl_call3(include, module, jl_cstr_to_string(JULIA_SOURCE),
                            jl_cstr_to_string("colltrace"));
    leave_julia(visit);
    has_julia = describe && !atexit(stop_asking); /* before Julia's compiler is taken apart */
}

/* The fields that julia.jl gives, or NULL. The caller frees them. */
static char *ask_julia(word caller) {
    Visit visit = enter_julia();
    void *backtrace = jl_backtrace_from_here(true, 0);
    void *answer =
        jl_call3(describe, backtrace, jl_box_uint64(caller), jl_box_uint64(config.stack_depth));
    char *fields = answer ? strdup(jl_string_ptr(answer)) : NULL;
    leave_julia(visit);
    return fields;
}

static const char *next_field(char **fields) { return *fields ? strsep(fields, "\x1f") : ""; }

static word next_number(char **fields) { return strtoull(next_field(fields), NULL, 10); }

/* The file's size and time of change say later whether its lines may be quoted. */
static void add_julia_frame(Text *text, char **fields, bool is_library) {
    struct stat status;
    const char *file = next_field(fields);
    text_comma(text);
    text_add(text, "{");
    field_string(text, "file", file);
    field_number(text, "line", next_number(fields));
    field_string(text, "function", next_field(fields));
    field_flag(text, "library", is_library);
    if (!is_library && !stat(file, &status)) {
        field(text, "build_id");
        text_print(text, "\"%ld@%ld\"", (long)status.st_size, (long)status.st_mtime);
    }
    text_add(text, "}");
}

static void add_native_frame(Text *text, word address) {
    const char *path = module_name(address);
    if (*path && !starts_with_any(base_name(path), RUNTIME) && !framework.is_binding(path))
        add_frame(text, address);
}

/* Julia promises nothing of these addresses, so each must lie a little above the one before. */
static const word *next_place(char **fields, const word **below) {
    const word *place = (const word *)next_number(fields);
    bool is_on_stack = *below && *below <= place && place - *below < MAX_FRAME_WORDS;
    return *below = is_on_stack ? place : NULL;
}

/* A callee saves its return address near the top of its frame. */
static Node return_clue(char **fields, const word **below) {
    word address = next_number(fields);
    const word *top = next_place(fields, below);
    for (int down = 1; top && down <= MAX_SLOT_SEARCH; down++)
        if (top[-down] == address)
            return (Node){top - down, 1};
    return (Node){0};
}

static Node interpreter_clue(char **fields, const word **below) {
    const word *first = *below, *end = next_place(fields, below);
    return (Node){first, end ? end - first : 0};
}

static word key_after(word key, const Node *node) {
    for (uint32_t at = 0; at < node->count; at++)
        key = mix(key, node->words[at]);
    return key;
}

/* Gives the key that follows; 0 once the stack cannot be recognized. */
static word remember(word key, Node node) {
    if (!key || (!node.count && !node.ref) || node_count == MAX_NODES)
        return 0;
    Node *kept = table_find(&tree, key);
    if (!kept && !table_put(&tree, key, (word)(kept = &nodes[node_count++])))
        return 0;
    *kept = node;
    return key_after(key, kept);
}

static uint32_t intern(const Text *frames) {
    word key = hash_bytes(0, frames->data, frames->size);
    uint32_t ref = table_get(&refs_by_frames, key);
    if (ref || frames->broken)
        return ref;
    Text text = {0};
    begin_record(&text, "stack");
    field_number(&text, "ref", ref = reserve_stack_ref());
    field(&text, "frames");
    text_add(&text, frames->data);
    text_add(&text, "]}");
    if (!text.broken)
        stack_keep(ref, text.data);
    text_free(&text);
    table_put(&refs_by_frames, key, ref);
    return ref;
}

/* Keeps the stack that julia.jl has described. Unless `key` is 0, it is recognized from then on. */
static uint32_t keep(char *fields, word key, const word *below) {
    Text frames = {0};
    text_add(&frames, "[");
    for (char kind; (kind = *next_field(&fields));) {
        if (kind == 'r')
            key = remember(key, return_clue(&fields, &below));
        else if (kind == 'i')
            key = remember(key, interpreter_clue(&fields, &below));
        else if (kind == 'n')
            add_native_frame(&frames, next_number(&fields));
        else
            add_julia_frame(&frames, &fields, kind == 'l');
    }
    uint32_t ref = intern(&frames);
    remember(key, (Node){.ref = ref});
    text_free(&frames);
    return ref;
}

SELDOM static uint32_t learn(word caller, word frame) {
    char *fields = ask_julia(caller);
    if (!fields) {
        stop_asking(); /* it would fail at each call */
        return native_stack(caller, frame);
    }
    if (node_count + MAX_CLUES > MAX_NODES) {
        table_clear(&tree);
        node_count = 0;
    }
    uint32_t ref = keep(fields, mix(caller, frame), (const word *)frame);
    free(fields);
    return ref;
}

__attribute__((noinline)) uint32_t julia_stack(word caller, word frame) {
    word key = mix(caller, frame);
    for (const Node *node; (node = table_find(&tree, key)); key = key_after(key, node))
        if (node->ref)
            return node->ref;
    /* Inside MPI, the thread may hold a lock which Julia's other threads await. */
    bool may_ask = !has_stopped && !visiting && !thread.depth && jl_get_pgcstack();
    return may_ask ? learn(caller, frame) : native_stack(caller, frame);
}

/* Without the message, which may hold a secret. Julia has printed it. */
EXPORT void colltrace_julia_raised(const char *name, const char *description) {
    char *fields = strdup(description);
    if (fields && journal.open && lock_in_handler()) {
        write_end("exception", name, NULL, stack_define(keep(fields, 0, NULL)));
        journal_save();
        unlock();
    }
    free(fields);
}
