#include "callers.h"

#include <string.h>
#include <unwind.h>

#include "host.h"
#include "library.h"
#include "modules.h"
#include "python.h"
#include "stacks.h"

enum { MAX_FRAMES = 48 };

static const char *const TORCH[] = {"libtorch_cuda", "libtorch_hip", NULL};
static const char *const DISPATCHER[] = {"libtorch_cpu", NULL};
static const char *const FOREIGN_CALLS[] = {"libffi", "_ctypes", "_cffi_backend", NULL};
static const char *const THREAD_STARTERS[] = {
    "libc.so", "libc-", "libpthread", "libstdc++", "libcuda.so", "libamdhip", NULL,
};

typedef struct {
    word start;
    bool has_started, has_left_nccl, in_torchcomms;
    int frames;
    CallerKind kind;
} Walk;

/* Some builds of Python have ctypes in the interpreter. CuPy's and nccl4py's bindings are thin. */
static bool is_binding(const char *path) {
    if (!host.has_python)
        return false;
    if (starts_with_any(base_name(path), FOREIGN_CALLS) || is_interpreter(path))
        return true;
    return strstr(path, "/cupy_backends/") || strstr(path, "/nccl/bindings/");
}

static CallerKind kind_of_first(const char *path) {
    if (starts_with_any(base_name(path), THREAD_STARTERS))
        return BY_NOBODY;
    return is_binding(path) ? BY_BINDING : BY_PROGRAM;
}

/* A backend may lie between torch and NCCL. torchcomms is one only if the dispatcher calls it. */
static bool shows_torch(const Walk *walk, const char *name) {
    return starts_with_any(name, TORCH) || (walk->in_torchcomms && starts_with_any(name, DISPATCHER));
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *argument) {
    Walk *walk = argument;
    word address = _Unwind_GetIP(context);
    walk->has_started |= address == walk->start;
    if (!walk->has_started)
        return _URC_NO_REASON;
    if (!address || ++walk->frames > MAX_FRAMES)
        return _URC_END_OF_STACK;
    const char *path = module_name(address);
    if (shows_torch(walk, base_name(path))) {
        walk->kind = BY_TORCH;
        return _URC_END_OF_STACK;
    }
    if (!walk->has_left_nccl && !framework.is_binding(path)) {
        walk->has_left_nccl = true;
        walk->kind = kind_of_first(path);
        walk->in_torchcomms = strstr(path, "torchcomms");
    }
    bool is_in_python = walk->has_left_nccl && is_binding(path);
    return is_in_python ? _URC_END_OF_STACK : _URC_NO_REASON;
}

SELDOM static CallerKind unwind(word start) {
    Walk walk = {.start = start, .kind = BY_NOBODY};
    _Unwind_Backtrace(visit, &walk);
    return walk.kind;
}

static const char *module_of_entry(word address) {
    static Table paths;
    const char *path = table_find(&paths, address);
    if (!path)
        table_put(&paths, address, (word)(path = module_name(address)));
    return path;
}

Caller caller_at(Entry entry) {
    static Table kinds; /* by stack, which is known without unwinding from its second time on */
    nccl.path = module_of_entry(entry.address);
    uint32_t stack = native_stack(entry.address, entry.frame);
    CallerKind kind = table_get(&kinds, stack);
    if (!kind) {
        kind = unwind(entry.address);
        if (stack != NEVER_KEPT)
            table_put(&kinds, stack, kind);
    }
    return (Caller){kind, stack};
}

/* Any other code may hold a lock of its own, for which the GIL's holder is waiting. */
bool may_take_gil(Caller caller) {
    if (!host.has_python || caller.kind == BY_NOBODY || !python_knows_thread())
        return false;
    return caller.kind == BY_BINDING || python_is_held();
}
