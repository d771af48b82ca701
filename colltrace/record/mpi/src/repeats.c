/* The fast path. A call with the arguments, stack and thread of an earlier one is known by a hash
 * of those, and is not described again. */

#include "repeats.h"

#include <string.h>

#include "requests.h"

enum { REPEAT_BITS = 10 };

typedef struct {
    word key, generation;
    word *counter;
    Comm *comm;
    uint32_t ref;
    unsigned segment;
    int peer;
} Repeat;

static Repeat repeats[1 << REPEAT_BITS];
static word weights[MAX_ARGUMENTS];
static word generation = 1;

void forget_repeats(void) { generation++; }

/* Arrays of counts can change behind their address, and an exchange is two calls. */
void plan_repeats(Api *api) {
    const char *layout = api->layout;
    if ((api->record != record_collective && api->record != record_message) ||
        strpbrk(layout, "vV") || (strchr(layout, 'p') && strchr(layout, 'P')))
        return;
    for (int at = 0; layout[at]; at++) {
        bool is_handle = strchr("tTom", layout[at]), is_count = strchr("cC", layout[at]);
        bool wide = is_handle ? abi.handle_size == sizeof(word) : is_count && api->flags & LARGE;
        weights[at] = mix(mix(0, at), at) | 1;
        api->masks[at] = strchr("bBqs", layout[at]) ? 0 : wide ? UINT64_MAX : UINT32_MAX;
    }
    api->repeatable = strlen(layout);
}

/* All that matters of an address is whether it is NULL or MPI_IN_PLACE. */
static word address_kind(word address) { return address == abi.in_place ? 2 : !address; }

/* A sum of products, which the processor computes side by side. */
static word key_of(const Call *call, uint32_t stack) {
    const Api *api = call->api;
    word addresses = address_kind(ARGUMENT(call, 'b')) | address_kind(ARGUMENT(call, 'B')) << 2 |
                     !ARGUMENT(call, 'q') << 4;
    word key = thread.name_hash + mix((word)api, addresses << 32 | stack);
    for (int at = 0; at < api->repeatable; at++)
        key += (call->arguments[at] & api->masks[at]) * weights[at];
    return key;
}

static Repeat *repeat_for(word key) { return &repeats[key >> (64 - REPEAT_BITS)]; }

void remember_repeat(const Call *call, const Signature *s, uint32_t ref, word *counter) {
    if (call->api->repeatable && counter && s->tag != ANY) {
        word key = key_of(call, s->stack);
        *repeat_for(key) =
            (Repeat){key, generation, counter, s->comm, ref, journal.segment, s->peer};
    }
}

bool repeat(Call *call, int *result) {
    uint32_t stack = stack_of(call);
    if (!thread.named)
        return false;
    word key = key_of(call, stack);
    Repeat known = *repeat_for(key);
    if (known.key != key || known.generation != generation || known.segment != journal.segment)
        return false;
    word time_ns = now_ns();
    Issued issued = issue_as(known.ref, known.counter, time_ns);
    comm_use(known.comm);
    *result = pass(call);
    if (*result != SUCCESS)
        fail_call(issued, &(Signature){.comm = known.comm, .op = call->api->op, .peer = known.peer},
                  *result);
    else if (call->api->flags & IMMEDIATE)
        request_issued(call, &issued, 1, known.comm, time_ns);
    else
        write_event(DONE, now_ns(), issued.call, 0, 0, 0);
    comm_release(known.comm);
    return true;
}
