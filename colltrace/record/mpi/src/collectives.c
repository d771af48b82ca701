/* Collectives, and the calls that make and free communicators. */

#include "collectives.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "calls.h"
#include "recorders.h"

enum { MAX_PARENT_NAME = 32 };

/* How often the same ranks have made a communicator without a common parent's count. */
static Table meetings;

int record_collective(Call *call) {
    Comm *comm;
    Refusal refusal;
    if (!find_comm(call, &comm, &refusal))
        return pass_unrecorded(call);
    Signature signature = signature_for(call, comm);
    describe_collective(call, &signature, &refusal);
    int result = perform(call, &signature, 1, &refusal);
    signature_free(&signature);
    comm_release(comm);
    return result;
}

int perform_on(Call *call, Comm *comm) {
    Signature signature = signature_for(call, comm_use(comm));
    int result = perform(call, &signature, 1, &(Refusal){""});
    comm_release(comm);
    return result;
}

/* "split1" for the world's first child if MPI_Comm_split made it, and "split1.dup2" below that. */
static void name_child(Comm *child, const Comm *parent, const char *kind, word number) {
    const char *above = parent && parent != world ? parent->name : "";
    size_t skipped = strlen(above) > MAX_PARENT_NAME ? strlen(above) - MAX_PARENT_NAME : 0;
    int start = sprintf(child->name, "%s%s", above + skipped, *above ? "." : "");
    snprintf(child->name + start, sizeof child->name - start, "%.16s%u", kind, (unsigned)number);
    child->name[start] = tolower(child->name[start]);
}

static const char *kind_of(const Api *api) {
    const char *name = name_of(api), *kinds[] = {"dup", "split", "Cart", "raph", "merge"};
    for (size_t at = 0; at < LENGTH(kinds); at++)
        if (strstr(name, kinds[at]))
            return strcmp(kinds[at], "raph") ? kinds[at] : "graph";
    return "comm";
}

static void identify_by_members(Comm *comm, word context, const char *kind) {
    word key = mix(context, members_hash(comm)), number = table_get(&meetings, key) + 1;
    table_put(&meetings, key, number);
    comm->id = mix(key, number);
    name_child(comm, NULL, kind, number);
}

/* Starts may come in any order, so each persistent collective gets a group of its own. */
int record_collective_init(Call *call) {
    Comm *comm;
    Refusal refusal;
    if (!find_comm(call, &comm, &refusal))
        return pass_unrecorded_init(call);
    Signature creation = signature_for(call, comm), started = creation;
    describe_collective(call, &started, &refusal);
    creation.op = SPLIT_GROUP;
    creation.immediate = false;
    word number = comm && !*refusal.message ? ++comm->children : 0;
    int result = perform(call, &creation, 1, &refusal);
    started.comm = result == SUCCESS && number ? comm_copy(comm, mix(comm->id, number)) : NULL;
    if (started.comm) {
        name_child(started.comm, comm, "persistent", number);
        request_prepared(call, &started);
    } else {
        signature_free(&started);
    }
    comm_release(comm);
    return result;
}

static Comm *child_of(const Call *call, const Comm *parent, word number, word handle) {
    word id = mix(parent->id, number);
    Comm *child = call->api->flags & COPIES ? comm_copy(parent, id) : comm_of_handle(handle);
    if (!child)
        return NULL;
    if (call->api->flags & BRIDGES) {
        identify_by_members(child, 0, "inter");
        return child;
    }
    if (!(call->api->flags & COPIES))
        child->id = mix(id, members_hash(child));
    name_child(child, parent, kind_of(call->api), number);
    return child;
}

int record_split(Call *call) {
    Comm *parent;
    Refusal refusal;
    if (!find_comm(call, &parent, &refusal))
        return pass_unrecorded(call);
    Signature signature = signature_for(call, parent);
    word number = parent ? ++parent->children : 0;
    int result = perform(call, &signature, 1, &refusal);
    word handle = result == SUCCESS && parent ? handle_at(ARGUMENT(call, 'n')) : abi.null_comm;
    if (handle != abi.null_comm)
        comm_register(handle, child_of(call, parent, number, handle));
    comm_release(parent);
    return result;
}

int perform_attach(Call *call, const char *kind, Comm **attached) {
    Comm *parent;
    Refusal refusal;
    *attached = NULL;
    if (!find_comm(call, &parent, &refusal))
        return pass_unrecorded(call);
    Signature signature = signature_for(call, parent);
    word number = parent ? ++parent->children : 0;
    int result = perform(call, &signature, 1, &refusal);
    if (result == SUCCESS && parent && (*attached = comm_copy(parent, mix(parent->id, number))))
        name_child(*attached, parent, kind, number);
    comm_release(parent);
    return result;
}

int record_setting(Call *call) {
    Comm *comm = finalized ? NULL : comm_find(HANDLE(call, 'm'));
    return comm ? perform_on(call, comm) : pass_unrecorded(call);
}

/* What tells apart the communicators that the same ranks make of a group: a parent and a tag, or
 * else a text. 0 if that is not known. */
static word context_of(const Call *call) {
    const char *text = (const char *)ARGUMENT(call, 'z');
    if (text)
        return hash_bytes(1, text, strlen(text));
    Comm *parent = HAS(call, 'm') ? comm_find(HANDLE(call, 'm')) : NULL;
    return parent ? mix(parent->id, INT(call, 'g')) : 0;
}

/* Only the members call this, so it is the first call of the new group and none of its parent. */
int record_create_group(Call *call) {
    word context = finalized ? 0 : context_of(call);
    Comm *comm = context ? comm_of_group(HANDLE(call, 'x')) : NULL;
    if (!comm)
        return pass_unrecorded(call);
    identify_by_members(comm, context, "group");
    int result = perform_on(call, comm);
    word handle = result == SUCCESS ? handle_at(ARGUMENT(call, 'n')) : abi.null_comm;
    if (handle != abi.null_comm && call->api->flags & BRIDGES)
        comm_register(handle, child_of(call, comm, 0, handle));
    else if (handle != abi.null_comm)
        comm_register(handle, comm_use(comm));
    comm_release(comm);
    return result;
}

int record_comm_free(Call *call) {
    word handle = ARGUMENT(call, 'n') ? handle_at(ARGUMENT(call, 'n')) : abi.null_comm;
    Comm *comm = comm_use(comm_find(handle));
    Refusal refusal = {""};
    if (handle == abi.null_comm)
        refuse(&refusal, "the communicator is MPI_COMM_NULL");
    else if (handle == abi.world || handle == abi.self)
        refuse(&refusal, "a predefined communicator cannot be freed");
    else if (!comm)
        return pass_unrecorded(call);
    Signature signature = signature_for(call, comm);
    int result = perform(call, &signature, 1, &refusal);
    /* Callbacks may still use it during the call, and another thread may have its handle since. */
    if (result == SUCCESS && comm_find(handle) == comm)
        comm_register(handle, NULL);
    comm_release(comm);
    return result;
}
