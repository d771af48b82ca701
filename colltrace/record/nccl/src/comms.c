#include "comms.h"

#include <stdio.h>
#include <stdlib.h>

#include "journal.h"

static Table by_context;
static Comm *living;
static word last_context;
static uint32_t last_ref;

void *comm_create(const Creation *creation, Second second) {
    Comm *comm = calloc(1, sizeof *comm);
    if (!comm || !table_put(&by_context, ++last_context, (word)comm)) {
        free(comm);
        return NULL;
    }
    *comm = (Comm){
        .next = living, .id = creation->id, .version = creation->version, .size = creation->size,
        .place = creation->rank, .second = second,
    };
    if (creation->name && *creation->name)
        snprintf(comm->name, sizeof comm->name, "nccl:%s", creation->name);
    else
        sprintf(comm->name, "nccl:%04x", (unsigned)(comm->id >> 48));
    for (Comm *other = living; other; other = other->next) {
        if (other->id == comm->id) {
            other->is_shared = comm->is_shared = true;
            (other->place > comm->place ? other : comm)->is_represented = true;
        }
    }
    living = comm;
    return (void *)last_context;
}

Comm *comm_find(void *context) { return table_find(&by_context, (word)context); }

void comm_end(Comm *comm) {
    comm->has_ended = true;
    for (Comm **link = &living; *link; link = &(*link)->next) {
        if (*link == comm) {
            *link = comm->next;
            return;
        }
    }
}

int comm_places(word id, int *lowest) {
    int count = 0;
    for (Comm *comm = living; comm; comm = comm->next)
        if (comm->id == id && (!count++ || comm->place < *lowest))
            *lowest = comm->place;
    return count;
}

void comm_define(Comm *comm, Group *group) {
    if (group->segment == journal.segment)
        return;
    group->segment = journal.segment;
    if (!group->ref)
        group->ref = ++last_ref;
    char id[40], name[sizeof comm->name + 8];
    const char *suffix = group == &comm->replayed ? "/graphs" : "";
    sprintf(id, "nccl:%016lx%s", comm->id, suffix);
    sprintf(name, "%s%s", comm->name, suffix);
    Text text = {0};
    begin_record(&text, "group");
    field_number(&text, "ref", group->ref);
    field_string(&text, "id", id);
    field_ranks(&text, "members", NULL, comm->size);
    field_string(&text, "name", name);
    field_string(&text, "backend", "nccl");
    field_number(&text, "place", comm->place);
    write_record(&text);
}

void comms_define(void) {
    for (Comm *comm = living; comm && journal.open; comm = comm->next)
        if (comm->size > 1)
            comm_define(comm, &comm->direct);
}

Lane *lane_of(Group *group, word key) {
    Lane *lane = table_find(&group->lanes, key);
    if (lane)
        return lane;
    lane = calloc(1, sizeof *lane);
    if (lane && table_put(&group->lanes, key, (word)lane))
        return lane;
    free(lane);
    return NULL;
}
