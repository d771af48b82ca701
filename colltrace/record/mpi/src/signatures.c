#include "signatures.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "callers.h"
#include "journal.h"
#include "sites.h"

enum { MAX_KNOWN = 1 << 16 };

static const char *const OP_NAMES[] = {
    [BARRIER] = "barrier", [BROADCAST] = "broadcast", [REDUCE] = "reduce",
    [ALL_REDUCE] = "all_reduce", [SCAN] = "scan", [EXSCAN] = "exscan",
    [REDUCE_SCATTER] = "reduce_scatter", [GATHER] = "gather", [SCATTER] = "scatter",
    [ALL_GATHER] = "all_gather", [ALL_TO_ALL] = "all_to_all",
    [NEIGHBOR_GATHER] = "neighbor_exchange", [NEIGHBOR_ALL_TO_ALL] = "neighbor_exchange",
    [SPLIT_GROUP] = "split_group", [INIT] = "init", [NEW_GROUP] = "new_group", [SEND] = "send",
    [RECV] = "recv", [PROBE] = "probe", [DESTROY] = "destroy", [FINALIZE] = "finalize",
    [ABORT] = "abort", [FILE_OPEN] = "file_open", [FILE_READ] = "file_read",
    [FILE_WRITE] = "file_write", [FILE_END] = "file_end", [FILE_VIEW] = "file_view",
    [FILE_SEEK] = "file_seek", [FILE_RESIZE] = "file_resize", [FILE_SYNC] = "file_sync",
    [FILE_CLOSE] = "file_close", [WIN_CREATE] = "win_create", [FENCE] = "fence",
    [WIN_FREE] = "win_free", [CONFIGURE] = "configure", [CONNECT] = "connect",
    [DISCONNECT] = "disconnect", [WIN_LOCK] = "win_lock", [WIN_UNLOCK] = "win_unlock",
    [WIN_ACCESS] = "win_access", [WIN_POST] = "win_post", [WIN_START] = "win_start",
    [WIN_COMPLETE] = "win_complete", [WIN_WAIT] = "win_wait", [OTHER] = "other",
};

static Table known; /* a ref, and above it the last segment that defined it */
static uint32_t last_ref;

void name_thread(void) {
    static int count;
    if (thread.named)
        return;
    this_caller();
    if (syscall(SYS_gettid) != getpid()) {
        Text text = {thread.name, 0, sizeof thread.name, true, false};
        text_print(&text, "thread %d", ++count);
        thread.name_hash = mix(0, count);
    }
    thread.named = true;
}

Signature signature_for(Call *call, Comm *comm) {
    uint32_t stack = stack_of(call);
    return (Signature){
        .api = call->api, .comm = comm, .op = call->api->op, .stack = stack,
        .in.bytes = UNKNOWN, .out.bytes = UNKNOWN, .root = NONE, .peer = NONE, .tag = NONE,
        .immediate = call->api->flags & IMMEDIATE,
    };
}

void signature_free(Signature *signature) {
    free(signature->in.splits);
    free(signature->out.splits);
}

static word pair(uint32_t low, uint32_t high) { return low | (word)high << 32; }

static word hash_side(word hash, const Side *side, const Comm *comm) {
    hash = mix(mix(hash, side->bytes), (word)side->dtype);
    size_t lists = side->dtypes ? 2 : 1;
    if (side->splits)
        hash = hash_bytes(hash, side->splits, lists * comm->shape.size * sizeof(int64_t));
    return hash;
}

/* Four short chains, which the processor runs side by side. */
static word hash_signature(const Signature *s) {
    word flags = s->op | s->immediate << 8 | s->in_place << 9 | s->batched << 10 | s->polling << 15;
    word place = mix(mix(thread.name_hash, pair(s->stack, s->comm ? s->comm->ref : 0)),
                     pair(s->peer, s->tag));
    word action = mix(mix(mix(0, (word)s->api), (word)s->reduce_op), pair(s->root, flags));
    return mix(place + hash_side(1, &s->in, s->comm), action + hash_side(2, &s->out, s->comm));
}

static void add_side(Text *text, const Side *side, const Comm *comm, const char *const names[3]) {
    field_string(text, names[0], side->dtype);
    if (side->bytes != UNKNOWN)
        field_number(text, names[1], side->bytes);
    if (!side->splits)
        return;
    field(text, names[2]);
    text_add(text, "[");
    for (int at = 0; at < comm->shape.size; at++) {
        text_comma(text);
        text_number(text, side->splits[at]);
    }
    text_add(text, "]");
}

static void add_dtypes(Text *text, const Side *side, const Comm *comm, const char *name) {
    if (!side->dtypes)
        return;
    field(text, name);
    text_add(text, "[");
    for (int at = 0; at < comm->shape.size; at++) {
        text_comma(text);
        text_string(text, side->dtypes[at] ? side->dtypes[at] : "");
    }
    text_add(text, "]");
}

static const char *send_mode(unsigned flags) {
    if (flags & (BUFFERED | SYNCHRONOUS))
        return flags & BUFFERED ? "buffered" : "synchronous";
    return flags & READY ? "ready" : "standard";
}

static void add_known(Text *text, const char *name, int number) {
    if (number != NONE)
        field_number(text, name, number);
}

static void write_signature(const Signature *s, uint32_t ref) {
    Text text = {0};
    if (s->comm)
        comm_define(s->comm);
    uint32_t stack = stack_define(s->stack);
    begin_record(&text, "signature");
    field_number(&text, "ref", ref);
    field_string(&text, "op", OP_NAMES[s->op]);
    field_number(&text, "group", s->comm ? s->comm->ref : 0);
    field_number(&text, "stack", stack);
    field_string(&text, "api", name_of(s->api));
    field_string(&text, "thread", thread.name);
    field_string(&text, "mode", s->immediate ? "handle" : s->polling ? "polling" : NULL);
    add_side(&text, &s->in, s->comm, (const char *[]){"dtype", "nbytes", "in_splits"});
    add_side(&text, &s->out, s->comm, (const char *[]){"out_dtype", "out_nbytes", "out_splits"});
    add_dtypes(&text, &s->in, s->comm, "in_dtypes");
    add_dtypes(&text, &s->out, s->comm, "out_dtypes");
    field_flag(&text, "claims", s->op == PROBE && strchr(s->api->layout, 'M'));
    field_flag(&text, "uneven", s->uneven);
    field_flag(&text, "in_place", s->in_place);
    field_string(&text, "reduce_op", s->reduce_op);
    add_known(&text, "root", s->root);
    add_known(&text, "peer", s->peer);
    add_known(&text, "tag", s->tag);
    field_flag(&text, "at_most", s->op == RECV);
    field_string(&text, "send_mode", s->op == SEND ? send_mode(s->api->flags) : NULL);
    field_flag(&text, "in_handler", s->stack & IN_HANDLER);
    field_flag(&text, "batched", s->batched);
    if (s->op == NEW_GROUP && s->comm)
        field_ranks(&text, "members", s->comm->members, s->comm->shape.size);
    write_record(&text);
}

uint32_t signature_define(const Signature *signature) {
    name_thread();
    word key = hash_signature(signature), found = table_get(&known, key);
    if (found >> 32 == journal.segment)
        return found;
    if (!found && last_ref == UINT32_MAX)
        journal_cut("it made more than 4 billion distinct calls");
    if (known.count >= MAX_KNOWN)
        table_clear(&known);
    uint32_t ref = found ? found : ++last_ref;
    write_signature(signature, ref);
    table_put(&known, key, pair(ref, journal.segment));
    return ref;
}
