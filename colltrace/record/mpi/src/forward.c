#include "forward.h"

#include "journal.h"
#include "narrow.h"

/* What mpi4py's own stand-ins return for a function that MPI lacks: NotImplementedError. */
enum { UNAVAILABLE = -1431655766 };

int forward(Call *call) {
    Function function = call->api->next[call->profiled];
    if (!function)
        return UNAVAILABLE;
    Call *outer = thread.call;
    thread.call = call;
    thread.depth++;
    int result = call->api->narrowed ? forward_narrowed(call, function)
                                     : invoke(function, call->arguments);
    thread.depth--;
    thread.call = outer;
    return result;
}

int pass(Call *call) {
    unlock();
    int result = forward(call);
    lock();
    return result;
}
