/* The exported functions. Each passes on as many words as the longest takes, which is harmless
 * where the caller cleans the stack. Fortran's bindings call the PMPI_ names, so both are here. */

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "calls.h"
#include "recorders.h"
#include "repeats.h"

static void find_next(Api *api, const char *profiled_name, word caller) {
    api->next[false] = abi_function(profiled_name + 1, caller);
    api->next[true] = abi_function(profiled_name, caller);
}

/* Threads that race here write the same values. */
SELDOM static void prepare(Api *api, word caller) {
    uint8_t places[sizeof api->places];
    memset(places, MAX_ARGUMENTS, sizeof places);
    for (int at = 0; api->layout[at]; at++)
        places[api->layout[at] & 63] = at;
    memcpy(api->places, places, sizeof places);
    abi_find(caller);
    if (api->record == record_collective || api->record == record_message)
        plan_repeats(api);
    char name[64];
    int length = snprintf(name, sizeof name, "%s", api->profiled_name);
    if (api->flags & LARGE && !abi_function(name + 1, caller)) {
        name[length - strlen("_c")] = 0;
        api->narrowed = true;
    }
    find_next(api, name, caller);
    dlerror(); /* leave the job no error of ours */
    api->ready = true;
}

/* MPI's calls to itself are not the program's. A callback's calls by the MPI_ names are. */
__attribute__((flatten)) static int intercept(Call *call) {
    Api *api = call->api;
    if (!api->ready)
        prepare(api, call->caller);
    if (!(journal.open || api->op == INIT) || thread.locking || (call->profiled && thread.depth) ||
        !api->next[call->profiled])
        return forward(call);
    lock();
    int result;
    call->origin = origin_of(call->caller, (word)call);
    if (call->origin == FROM_MPI)
        result = pass(call);
    else if (!api->repeatable || !perform_repeat(call, &result))
        result = api->record(call);
    unlock();
    return result;
}

#define ENTRY(name, api, profiled)                                                                 \
    EXPORT int name(word a, word b, word c, word d, word e, word f, word g, word h, word i,        \
                    word j, word k, word l, word m) {                                              \
        return intercept(&(Call){{a, b, c, d, e, f, g, h, i, j, k, l, m}, &api,                    \
                                 (word)__builtin_return_address(0), profiled});                    \
    }

#define WRAP(name, record, op, flags, layout)                                                      \
    static Api api_##name = {"P" #name, layout, record, op, flags};                                \
    ENTRY(name, api_##name, false)                                                                 \
    ENTRY(P##name, api_##name, true)

#include "functions.h"
