#include "unwinding.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "modules.h"

enum { RBP = 6, RSP = 7, RETURN_ADDRESS = 16, COLUMNS = 18 }; /* as DWARF numbers them */
enum { UNSAVED, SAVED_ON_STACK };
enum { CALL_OPCODE = 0xe8, CALL_SIZE = 5, PAGE = 4096, MAX_SEARCHED_BYTES = 1 << 20 };

/* How a frame leads to its caller's. libgcc keeps this layout fixed, for programs of GCC 2. */
typedef struct {
    void *cfa, *unused;
    long cfa_offset, arguments_size, offsets[COLUMNS];
    unsigned short cfa_register, return_column;
    char saved[COLUMNS];
} Rule;

typedef struct {
    void *text, *data, *function;
} Bases;

const void *_Unwind_Find_FDE(void *address, Bases *bases);
__attribute__((weak)) Rule *__frame_state_for(void *address, Rule *rule);

static const char *const C_LIBRARY[] = {"libc.so", "libc-", "libpthread", "ld-", NULL};

static bool peek(word address, void *into, size_t size) {
    struct iovec local = {into, size}, remote = {(void *)address, size};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

static bool follows_call_of(word address, word function) {
    uint8_t code[CALL_SIZE];
    int32_t distance = function - address;
    return address + distance == function && peek(address - sizeof code, code, sizeof code) &&
           *code == CALL_OPCODE && !memcmp(code + 1, &distance, sizeof distance);
}

/* The kernel does not say the rbp of a sleeping thread. It points just below the address to which
 * the function returns. Stale memory can hold another such address, and then this gives 0. */
static word find_frame_base(word sp, word function) {
    word found = 0, words[PAGE / sizeof(word)];
    for (word at = sp, size; at - sp < MAX_SEARCHED_BYTES; at += size) {
        if (!peek(at, words, size = PAGE - at % PAGE))
            break;
        for (word index = 0; index < size / sizeof(word); index++) {
            if (!follows_call_of(words[index], function))
                continue;
            if (found)
                return 0;
            found = at + (index - 1) * sizeof(word);
        }
    }
    return found;
}

/* Turns a frame's registers into its caller's. */
static bool step(Registers *registers, word address) {
    Bases bases;
    Rule rule;
    if (!_Unwind_Find_FDE((void *)address, &bases) || !__frame_state_for((void *)address, &rule))
        return false;
    if (rule.cfa_register == RBP && !registers->bp)
        registers->bp = find_frame_base(registers->sp, (word)bases.function);
    word base = rule.cfa_register == RBP ? registers->bp : registers->sp;
    word cfa = base + rule.cfa_offset;
    bool is_plain = rule.cfa_register == RBP || rule.cfa_register == RSP;
    if (!is_plain || cfa <= registers->sp || rule.saved[RETURN_ADDRESS] != SAVED_ON_STACK)
        return false;
    registers->sp = cfa;
    if (rule.saved[RBP] != UNSAVED)
        registers->bp = 0;
    if (rule.saved[RBP] == SAVED_ON_STACK)
        peek(cfa + rule.offsets[RBP], &registers->bp, sizeof(word));
    return peek(cfa + rule.offsets[RETURN_ADDRESS], &registers->pc, sizeof(word));
}

Trail unwind(Registers registers) {
    Trail trail = {0};
    int shown = 0; /* the C library's outermost frames only start the program or the thread */
    Module module;
    word address = registers.pc;
    while (__frame_state_for && trail.count < MAX_TRAIL && module_of(address, &module)) {
        bool is_system = starts_with_any(base_name(module.path), C_LIBRARY);
        if (is_system && shown)
            break;
        trail.addresses[trail.count++] = address;
        if (!is_system && !starts_with_any(module.path, (const char *[]){"linux-vdso", NULL}))
            shown = trail.count;
        if (!step(&registers, address))
            break;
        address = registers.pc - 1; /* inside the call, which may end its line */
    }
    return shown ? trail : (Trail){0};
}
