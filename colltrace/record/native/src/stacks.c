/* Unwinding takes microseconds, so each native stack is unwound once. That also shows where on the
 * thread's stack each return address lies, and the next call from the same place and depth follows
 * those addresses through a tree of the stacks that are known. */

#include "stacks.h"

#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include "config.h"
#include "journal.h"
#include "modules.h"

enum { MAX_NODES = 1 << 15, MAX_KEPT_BYTES = 1 << 24, MAX_SLOT_SEARCH = 64 };
enum { MAX_BINDING_FRAMES = 16, MAX_FRAMES = MAX_STACK_DEPTH + MAX_BINDING_FRAMES };

typedef struct Node Node;
struct Node {
    const word *next; /* where the next return address lies, unless the stack ends here */
    uint32_t ref;
    Origin origin;
    word last_address; /* the child that was taken last, which saves most lookups */
    Node *last_child;
};

typedef struct {
    unsigned segment; /* the last one that defined it */
    char line[];
} Stack;

typedef struct {
    word start; /* the first return address that is wanted; 0: the place of a signal */
    word addresses[MAX_FRAMES];
    const word *slots[MAX_FRAMES];
    int count, skipped, wanted;
    bool in_own_code; /* it has begun, at frames of this library's, which no stack shows */
} Walk;

static const char *const C_LIBRARY[] = {"libc.so", "libc-", "libpthread", "ld-", NULL};

static Node nodes[MAX_NODES];
static size_t node_count, kept_bytes;
static Table tree, refs_by_addresses, kept;
static uint32_t last_ref;

static Node *node_for(word key) {
    Node *node = table_find(&tree, key);
    if (!node) {
        node = &nodes[node_count++];
        *node = (Node){0};
        table_put(&tree, key, (word)node);
    }
    return node;
}

SELDOM static Node *plant(word key, word caller) {
    Node *root = node_for(key);
    if (framework.classify)
        root->origin = framework.classify(caller);
    return root;
}

static Node *root_for(word caller, word frame) {
    static word last_caller, last_frame;
    static Node *last;
    if (node_count + MAX_FRAMES + 1 >= MAX_NODES) { /* arrays on the stack give ever new depths */
        table_clear(&tree);
        node_count = last_caller = 0;
    }
    if (caller != last_caller || frame != last_frame) {
        word key = mix(last_caller = caller, last_frame = frame);
        if (!(last = table_find(&tree, key)))
            last = plant(key, caller);
    }
    return last;
}

Origin origin_of(word caller, word frame) { return root_for(caller, frame)->origin; }

/* A callee saves its return address near the top of its frame: on x86-64, at the very top. */
static const word *slot_of(word address, const word *top) {
    for (int below = 1; below <= MAX_SLOT_SEARCH; below++)
        if (top[-below] == address)
            return top - below;
    return NULL;
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *argument) {
    Walk *walk = argument;
    int interrupted;
    word address = _Unwind_GetIPInfo(context, &interrupted);
    if (!walk->count && !walk->in_own_code && (walk->start ? address != walk->start : !interrupted))
        return _URC_NO_REASON;
    const char *path = module_name(address);
    if (!address || (walk->start && starts_with_any(base_name(path), C_LIBRARY)))
        return _URC_END_OF_STACK; /* the code that starts a program or a thread */
    if (!walk->start && path == module_name((word)visit)) {
        walk->in_own_code = true;
        return _URC_NO_REASON;
    }
    if (walk->skipped == walk->count && walk->skipped < MAX_BINDING_FRAMES &&
        framework.is_binding(path))
        walk->skipped++;
    if (walk->start)
        walk->slots[walk->count] = slot_of(address, (const word *)_Unwind_GetCFA(context));
    walk->addresses[walk->count++] = address + !!interrupted;
    return walk->count - walk->skipped < walk->wanted ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void describe(Text *text, const Walk *walk, uint32_t ref) {
    begin_record(text, "stack");
    field_number(text, "ref", ref);
    field(text, "frames");
    text_add(text, "[");
    for (int at = walk->skipped; at < walk->count; at++)
        add_frame(text, walk->addresses[at] - 1); /* inside the call, which may end its line */
    text_add(text, "]}");
}

uint32_t reserve_stack_ref(void) { return ++last_ref; }

static uint32_t intern(const Walk *walk) {
    word key = hash_bytes(0, walk->addresses, walk->count * sizeof(word));
    uint32_t ref = table_get(&refs_by_addresses, key);
    if (ref || kept_bytes > MAX_KEPT_BYTES)
        return ref ? ref : NEVER_KEPT;
    Text text = {0};
    describe(&text, walk, ref = reserve_stack_ref());
    if (!text.broken)
        stack_keep(ref, text.data);
    text_free(&text);
    table_put(&refs_by_addresses, key, ref);
    return ref;
}

SELDOM static uint32_t learn(word caller, Node *node) {
    Walk walk = {.start = caller, .wanted = config.stack_depth};
    _Unwind_Backtrace(visit, &walk);
    if (!walk.count)
        walk.addresses[walk.count++] = caller;
    uint32_t ref = intern(&walk);
    for (int at = 1; at < walk.count; at++) {
        if (!(node->next = walk.slots[at]))
            return ref;
        node = node_for(mix((word)node, walk.addresses[at]));
    }
    node->next = NULL;
    return node->ref = ref;
}

uint32_t native_stack(word caller, word frame) {
    Node *root = root_for(caller, frame), *node = root;
    while (node && node->next) {
        word address = *node->next;
        if (address != node->last_address || !node->last_child) {
            node->last_address = address;
            node->last_child = table_find(&tree, mix((word)node, address));
        }
        node = node->last_child;
    }
    return node && node->ref ? node->ref : learn(caller, root);
}

void stack_keep(uint32_t ref, const char *line) {
    size_t size = sizeof(Stack) + strlen(line) + 1;
    Stack *stack = kept_bytes > MAX_KEPT_BYTES ? NULL : calloc(1, size);
    if (stack) {
        strcpy(stack->line, line);
        table_put(&kept, ref, (word)stack);
        kept_bytes += size;
    }
}

uint32_t stack_define(uint32_t ref) {
    ref &= ~IN_HANDLER;
    Stack *stack = table_find(&kept, ref);
    if (stack && stack->segment != journal.segment) {
        stack->segment = journal.segment;
        write_line(stack->line);
    }
    return stack ? ref : 0;
}

/* The heap may be broken, so nothing is allocated. */
void write_interrupted_stack(uint32_t ref) {
    static char line[1 << 15];
    static Walk walk = {.wanted = MAX_STACK_DEPTH};
    Text text = {line, 0, sizeof line, true, false};
    _Unwind_Backtrace(visit, &walk);
    describe(&text, &walk, ref);
    if (!text.broken)
        write_line(line);
}
