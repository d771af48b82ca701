#include "watched.h"

#include "forward.h"
#include "signatures.h"
#include "sites.h"

void write_return(Watch *watch) {
    write_event(DONE, now_ns(), watch->call, 0, 0, 0);
    watch->written = UNWRITTEN;
}

int pass_watched_as(Call *call, Op op, Comm *comm, int peer) {
    uint32_t stack = stack_of(call);
    name_thread();
    Caller *caller = this_caller();
    if (!caller)
        return pass(call);
    Watch *watch = &caller->watch;
    comm_use(comm);
    comm_release(watch->comm);
    watch->api = call->api, watch->op = op, watch->stack = stack;
    watch->comm = comm, watch->peer = peer;
    watch->count++;
    watch->inside = true;
    int result = pass(call);
    watch->inside = false;
    if (watch->written == AS_BLOCKED)
        write_return(watch);
    return result;
}

int pass_watched(Call *call) { return pass_watched_as(call, OTHER, NULL, NONE); }
