#include "sites.h"

#include "python.h"

uint32_t stack_of(Call *call) {
    /* mpi4py finalizes once Python has ended, from a line that is not the user's. */
    if (!call->stack && !(call->api->op == FINALIZE && python_has_left()))
        call->stack = call->origin == FROM_MPI4PY ? python_stack()
                                                  : native_stack(call->caller, (word)call);
    return call->stack;
}
