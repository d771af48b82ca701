/* All that repeats of a call, from NCCL's words for it. The caller holds the lock. */
#pragma once

#include "comms.h"

typedef enum { ALONE, TO_ALL, FROM_ALL, BETWEEN_ALL, FROM_ROOT } Shares; /* whose data it has */

typedef struct {
    const char *function, *op; /* NCCL's name, and ours */
    Shares shares;
    bool has_root, reduces;
    enum { COLLECTIVE, SEND, RECV } lane;
} Operation;

typedef struct {
    const char *nccl_name, *name;
    int size;
} Datatype;

typedef struct {
    Comm *comm;
    const Operation *operation;
    const Datatype *datatype; /* NULL if it is not known */
    word count, stream;
    int party; /* the root or the peer */
    uint32_t stack;
    bool has_stream, batched, replayed;
    bool detached; /* reported on a thread that does not keep the program's order */
} Signature;

const Operation *operation_named(const char *function); /* NULL for one that is not recorded */
const Datatype *datatype_named(const char *name);
extern const Datatype BYTES; /* elements of which only the size is known */

Group *group_of(const Signature *signature);
uint32_t signature_define(const Signature *signature); /* in this segment; gives its ref */
