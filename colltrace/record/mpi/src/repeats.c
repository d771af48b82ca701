#include "repeats.h"

#include <string.h>

#include "journal.h"

enum { REPEAT_BITS = 10 };

typedef struct {
    word key, generation;
    unsigned segment;
    Repeat repeat;
} Entry;

static Entry entries[1 << REPEAT_BITS];
static word weights[MAX_ARGUMENTS];
static word generation = 1;

void forget_repeats(void) { generation++; }

/* Arrays of counts can change behind their address, and an exchange is two calls. */
void plan_repeats(Api *api) {
    const char *layout = api->layout;
    if (strpbrk(layout, "vV") || (strchr(layout, 'p') && strchr(layout, 'P')))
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

static Entry *entry_for(word key) { return &entries[key >> (64 - REPEAT_BITS)]; }

void remember_repeat(const Call *call, uint32_t stack, Repeat repeat) {
    if (call->api->repeatable) {
        word key = key_of(call, stack);
        *entry_for(key) = (Entry){key, generation, journal.segment, repeat};
    }
}

const Repeat *find_repeat(const Call *call, uint32_t stack) {
    if (!thread.named)
        return NULL;
    word key = key_of(call, stack);
    const Entry *entry = entry_for(key);
    if (entry->key != key || entry->generation != generation || entry->segment != journal.segment)
        return NULL;
    return &entry->repeat;
}
