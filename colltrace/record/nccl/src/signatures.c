#include "signatures.h"

#include <stdio.h>
#include <string.h>

#include "journal.h"
#include "stacks.h"

enum { MAX_KNOWN = 1 << 16 };
static const char NATIVE_THREAD[] = "native thread"; /* as in colltrace/format/records.py */

/* NCCL reports the last three only where the copy engine carries them, and else their messages. */
static const Operation OPERATIONS[] = {
    {"AllReduce", "all_reduce", ALONE, .reduces = true},
    {"Send", "send", ALONE, .lane = SEND},
    {"Recv", "recv", ALONE, .lane = RECV},
    {"AllGather", "all_gather", FROM_ALL},
    {"ReduceScatter", "reduce_scatter", TO_ALL, .reduces = true},
    {"Broadcast", "broadcast", ALONE, .has_root = true},
    {"Reduce", "reduce", ALONE, .has_root = true, .reduces = true},
    {"AlltoAll", "all_to_all", BETWEEN_ALL},
    {"Gather", "gather", ALONE, .has_root = true},
    {"Scatter", "scatter", FROM_ROOT, .has_root = true},
};

/* NCCL has a name for each of its types but uint8, which it calls "Unknown". */
static const Datatype DATATYPES[] = {
    {"ncclBfloat16", "bfloat16", 2}, {"ncclFloat32", "float32", 4},
    {"ncclFloat16", "float16", 2},   {"ncclFloat64", "float64", 8},
    {"ncclInt8", "int8", 1},         {"ncclInt32", "int32", 4},
    {"ncclInt64", "int64", 8},       {"ncclUint32", "uint32", 4},
    {"ncclUint64", "uint64", 8},     {"ncclUint8", "uint8", 1},
    {"Unknown", "uint8", 1},         {"ncclFloat8e4m3", "float8_e4m3fn", 1},
    {"ncclFloat8e5m2", "float8_e5m2", 1},
};
const Datatype BYTES = {.size = 1};

static Table known; /* a ref, and above it the last segment that defined it */
static uint32_t last_ref;

const Operation *operation_named(const char *function) {
    for (size_t at = 0; function && at < LENGTH(OPERATIONS); at++)
        if (!strcmp(function, OPERATIONS[at].function))
            return &OPERATIONS[at];
    return NULL;
}

const Datatype *datatype_named(const char *name) {
    for (size_t at = 0; name && at < LENGTH(DATATYPES); at++)
        if (!strcmp(name, DATATYPES[at].nccl_name))
            return &DATATYPES[at];
    return NULL;
}

Group *group_of(const Signature *s) { return s->replayed ? &s->comm->replayed : &s->comm->direct; }

/* NCCL's count is always one member's share. */
static void add_sizes(Text *text, const Signature *s) {
    if (!s->datatype)
        return;
    Shares shares = s->operation->shares;
    int64_t share = s->count * s->datatype->size, all = share * s->comm->size;
    if (shares != FROM_ROOT) {
        field_string(text, "dtype", s->datatype->name);
        field_number(text, "nbytes", shares == TO_ALL || shares == BETWEEN_ALL ? all : share);
    }
    if (shares != ALONE) {
        field_string(text, "out_dtype", s->datatype->name);
        field_number(text, "out_nbytes", shares == FROM_ALL || shares == BETWEEN_ALL ? all : share);
    }
}

static void write_signature(const Signature *s, uint32_t ref) {
    char api[32];
    sprintf(api, "nccl%s", s->operation->function);
    comm_define(s->comm, group_of(s));
    uint32_t stack = stack_define(s->stack);
    Text text = {0};
    begin_record(&text, "signature");
    field_number(&text, "ref", ref);
    field_string(&text, "op", s->operation->op);
    field_number(&text, "group", group_of(s)->ref);
    field_number(&text, "stack", stack);
    field_string(&text, "api", api);
    field_string(&text, "thread", s->detached ? NATIVE_THREAD : thread.name);
    field_flag(&text, "queued", true);
    field_string(&text, "backend", "nccl");
    if (s->has_stream)
        field_number(&text, "stream", s->stream);
    add_sizes(&text, s);
    if (s->operation->has_root)
        field_number(&text, "root", s->party);
    if (s->operation->lane != COLLECTIVE)
        field_number(&text, "peer", s->party);
    field_flag(&text, "batched", s->batched);
    field_flag(&text, "in_handler", s->stack & IN_HANDLER && !s->detached);
    field_flag(&text, "unwatched", true);
    write_record(&text);
}

static word hash_signature(const Signature *s) {
    word flags = s->has_stream | s->batched << 1 | s->replayed << 2 | s->detached << 3;
    word what = mix(mix(mix((word)s->operation, (word)s->datatype), s->count), s->party);
    word where = mix(mix(mix((word)s->comm, s->stack), s->stream), thread.name_hash);
    return mix(mix(what, where), flags);
}

uint32_t signature_define(const Signature *signature) {
    word key = hash_signature(signature), found = table_get(&known, key);
    if (found >> 32 == journal.segment)
        return found;
    if (!found && last_ref == FIRST_PYTHON_STACK) /* Python adds to the refs that it relays */
        journal_cut("it made more than 500 million distinct calls");
    if (known.count >= MAX_KNOWN)
        table_clear(&known);
    uint32_t ref = found ? found : ++last_ref;
    write_signature(signature, ref);
    table_put(&known, key, ref | (word)journal.segment << 32);
    return ref;
}
