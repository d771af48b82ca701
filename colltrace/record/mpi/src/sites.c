#include "sites.h"

#include "julia.h"
#include "python.h"

static uint32_t find_stack(const Call *call) {
    if (call->origin == FROM_MPI4PY)
        return python_stack();
    if (has_julia)
        return julia_stack(call->caller, (word)call);
    return native_stack(call->caller, (word)call);
}

uint32_t stack_of(Call *call) {
    /* mpi4py finalizes once Python has ended, from a line that is not the user's. */
    if (!call->stack && !(call->api->op == FINALIZE && python_has_left()))
        call->stack = find_stack(call);
    return call->stack;
}
