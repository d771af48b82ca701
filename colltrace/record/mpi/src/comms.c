#include "comms.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "journal.h"
#include "repeats.h"

Comm *world;

static Table by_handle;
static uint32_t last_ref;

static Comm *create(Shape shape, int *members) {
    Comm *comm = calloc(1, sizeof *comm);
    if (!comm) {
        free(members);
        journal_cut("out of memory");
        return NULL;
    }
    *comm = (Comm){.shape = shape, .members = members, .ref = ++last_ref, .users = 1};
    return comm;
}

void comm_release(Comm *comm) {
    if (comm && !--comm->users) {
        table_clear(&comm->messages);
        free(comm->members);
        free(comm);
    }
}

Comm *comm_find(word handle) { return table_find(&by_handle, handle); }

void comm_register(word handle, Comm *comm) {
    forget_repeats();
    comm_release(comm_find(handle));
    table_remove(&by_handle, handle);
    if (comm)
        table_put(&by_handle, handle, (word)comm);
}

void comms_begin(int size) {
    static Comm storage = {.users = 1, .name = "world"};
    world = &storage;
    world->shape.size = size > 0 ? size : 0;
    world->ref = ++last_ref;
}

void comms_join(int rank, int size) {
    if (size != world->shape.size) { /* the launcher did not say, so this definition replaces one */
        world->shape.size = size;
        world->segment = 0;
        comm_define(world);
    }
    world->shape.rank = rank;
    comm_register(abi.world, comm_use(world));
    int *member = malloc(sizeof *member);
    Comm *self = member ? create((Shape){.size = 1}, member) : NULL;
    if (self) {
        *member = rank;
        self->id = mix(1, rank);
        strcpy(self->name, "self");
        comm_register(abi.self, self);
    }
}

static int member_count(const Comm *comm) { return comm->shape.size + comm->shape.remote_size; }

Comm *comm_copy(const Comm *parent, word id) {
    size_t bytes = member_count(parent) * sizeof(int);
    int *members = parent->members ? malloc(bytes) : NULL;
    if (parent->members && !members)
        return NULL;
    Comm *comm = create(parent->shape, members ? memcpy(members, parent->members, bytes) : NULL);
    if (comm) {
        comm->peers_at = parent->peers_at;
        comm->id = id;
    }
    return comm;
}

static bool translate(word group, int size, int *members) {
    word all = 0;
    int *ranks = calloc(size + 1, sizeof *ranks);
    for (int at = 0; ranks && at < size; at++)
        ranks[at] = at;
    bool translated = ranks && ASK(Comm_group, abi.world, AT(all));
    if (translated) {
        translated = ASK(Group_translate_ranks, group, size, (word)ranks, all, (word)members);
        (void)ASK(Group_free, AT(all));
    }
    for (int at = 0; translated && at < size; at++)
        translated = members[at] >= 0;
    free(ranks);
    return translated;
}

static bool translate_half(Function get_group, word handle, int size, int *members) {
    word group = 0;
    if (invoke(get_group, (word[MAX_ARGUMENTS]){handle, AT(group)}) != SUCCESS)
        return false;
    bool translated = translate(group, size, members);
    (void)ASK(Group_free, AT(group));
    return translated;
}

Comm *comm_of_handle(word handle) {
    Shape shape;
    unlock();
    bool shaped = shape_of(handle, &shape);
    int local = shape.size, remote = shape.remote_size;
    int *members = shaped ? calloc(local + 2 * remote, sizeof(int)) : NULL;
    bool found = members && translate_half(queries.Comm_group, handle, local, members + remote) &&
                 (!remote || translate_half(queries.Comm_remote_group, handle, remote, members));
    lock();
    if (!found) {
        free(members);
        return NULL;
    }
    bool local_first = remote && members[remote] < members[0];
    if (local_first) {
        memcpy(members + remote + local, members, remote * sizeof(int));
        memmove(members, members + remote, (local + remote) * sizeof(int));
    }
    Comm *comm = create(shape, members);
    if (comm && local_first)
        comm->peers_at = local;
    return comm;
}

Members members_of_group(word group) {
    int size = 0;
    if (!group || group == abi.null_group)
        return (Members){0}; /* it is for the job's own call to fail */
    unlock();
    bool sized = ASK(Group_size, group, AT(size)) && size;
    int *ranks = sized ? calloc(size, sizeof(int)) : NULL;
    bool found = ranks && translate(group, size, ranks);
    lock();
    return (Members){ranks, found ? size : 0};
}

Comm *comm_of_group(word group) {
    Members members = members_of_group(group);
    for (int at = 0; at < members.count; at++)
        if (members.ranks[at] == world->shape.rank)
            return create((Shape){.size = members.count, .rank = at}, members.ranks);
    free(members.ranks);
    return NULL;
}

word members_hash(const Comm *comm) {
    return hash_bytes(0, comm->members, member_count(comm) * sizeof(int));
}

void comm_define(Comm *comm) {
    if (comm->segment == journal.segment)
        return;
    comm->segment = journal.segment;
    char id[24] = "world";
    if (comm != world)
        sprintf(id, "%016lx", comm->id);
    Text text = {0};
    begin_record(&text, "group");
    field_number(&text, "ref", comm->ref);
    field_string(&text, "id", id);
    field_ranks(&text, "members", comm->members, member_count(comm));
    field_string(&text, "name", comm->name);
    field_string(&text, "backend", "mpi");
    field_flag(&text, "inter", comm->shape.remote_size);
    write_record(&text);
}
