#include "abi.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "modules.h"

enum { MAX_VERSION_LENGTH = 8192 };

Abi abi;
Queries queries;
bool finalized;
int tag_limit = INT_MAX;

static void *library;
static Module module;

static const struct {
    const char *name, *open_mpi;
    word standard;
} OPS[PREDEFINED_OPS] = { /* in the order in which MPICH numbers them */
    {"max", "max", 0x23},         {"min", "min", 0x22},       {"sum", "sum", 0x21},
    {"product", "prod", 0x24},    {"land", "land", 0x30},     {"band", "band", 0x28},
    {"lor", "lor", 0x31},         {"bor", "bor", 0x29},       {"lxor", "lxor", 0x32},
    {"bxor", "bxor", 0x2a},       {"minloc", "minloc", 0x38}, {"maxloc", "maxloc", 0x39},
    {"replace", "replace", 0x3c}, {"no_op", "no_op", 0x3d},
};

static bool is_mpich_type(word handle) { return handle >> 16 == 0x4c00 || handle - 0x8c000000 < 5; }

static bool is_standard_type(word handle) { return 0x200 < handle && handle < 0x400; }

/* Derived types live on the heap. */
static bool is_open_mpi_type(word handle) { return module_of(handle, &(Module){0}); }

static Abi mpich(void) {
    Abi found = {
        .handle_size = 4, .world = 0x44000000, .self = 0x44000001, .null_comm = 0x04000000,
        .null_group = 0x08000000, .null_type = 0x0c000000, .null_op = 0x18000000,
        .null_request = 0x2c000000, .in_place = -1, .ignored_status = 1,
        .any_source = -2, .any_tag = -1, .proc_null = -1, .root = -3, .exclusive_lock = 234,
        .status_ints = 5, .source_at = 2, .tag_limit_key = 0x64400001,
        .graph = 1, .cartesian = 2, .distributed_graph = 3,
        .family = MPICH, .error_in_status = 17, .is_predefined_type = is_mpich_type,
    };
    for (int at = 0; at < PREDEFINED_OPS; at++)
        found.ops[at] = 0x58000001 + at;
    return found;
}

static Abi standard(void) {
    Abi found = {
        .handle_size = 8, .world = 0x101, .self = 0x102, .null_comm = 0x100, .null_group = 0x108,
        .null_type = 0x200, .null_op = 0x20, .null_request = 0x180, .in_place = 1,
        .any_source = -1, .any_tag = -2, .proc_null = -3, .root = -4, .exclusive_lock = 301,
        .status_ints = 8, .tag_limit_key = 501,
        .cartesian = 211, .graph = 212, .distributed_graph = 213,
        .family = STANDARD, .error_in_status = 19, .is_predefined_type = is_standard_type,
    };
    for (int at = 0; at < PREDEFINED_OPS; at++)
        found.ops[at] = OPS[at].standard;
    return found;
}

/* An executable may hold its own copy of a library's variable, which all others then use. */
static word open_mpi_object(const char *kind, const char *name) {
    char symbol[48];
    snprintf(symbol, sizeof symbol, "ompi_%s_%s", kind, name);
    void *address = dlsym(RTLD_DEFAULT, symbol);
    return (word)(address ? address : dlsym(library, symbol));
}

static Abi open_mpi(void) {
    Abi found = {
        .handle_size = 8,
        .world = open_mpi_object("mpi_comm", "world"),
        .self = open_mpi_object("mpi_comm", "self"),
        .null_comm = open_mpi_object("mpi_comm", "null"),
        .null_group = open_mpi_object("mpi_group", "null"),
        .null_type = open_mpi_object("mpi_datatype", "null"),
        .null_op = open_mpi_object("mpi_op", "null"),
        .null_request = open_mpi_object("request", "null"),
        .in_place = 1, .any_source = -1, .any_tag = -1, .proc_null = -2, .root = -4,
        .exclusive_lock = 1,
        .status_ints = 6, .cartesian = 1, .graph = 2, .distributed_graph = 3,
        .family = OPEN_MPI, .error_in_status = 18, .is_predefined_type = is_open_mpi_type,
    };
    for (int at = 0; at < PREDEFINED_OPS; at++)
        found.ops[at] = open_mpi_object("mpi_op", OPS[at].open_mpi);
    return found;
}

/* The first line, with runs of blanks as one. */
static void read_version(char *version, size_t capacity) {
    char full[MAX_VERSION_LENGTH + 1] = "";
    int length;
    int (*get)(char *, int *) = dlsym(library, "PMPI_Get_library_version");
    if (get)
        get(full, &length);
    size_t size = 0;
    for (const char *at = full; *at && *at != '\n' && size + 1 < capacity; at++)
        if (!isblank((unsigned char)*at) || (size && version[size - 1] != ' '))
            version[size++] = *at == '\t' ? ' ' : *at;
    version[size] = 0;
}

static Abi recognize(const char *version) {
    int major = 0, minor, (*get)(int *, int *) = dlsym(library, "PMPI_Abi_get_version");
    if (get && get(&major, &minor) == SUCCESS && major > 0)
        return major == 1 ? standard() : (Abi){0};
    if (strstr(version, "MPItrampoline"))
        return (Abi){0}; /* quotes the version of the MPI that it wraps, but has its own handles */
    if (dlsym(library, "ompi_mpi_comm_world"))
        return open_mpi();
    const char *family[] = {"MPICH", "MVAPICH", "Intel(R) MPI"};
    for (size_t at = 0; at < LENGTH(family); at++)
        if (strstr(version, family[at]))
            return mpich();
    return (Abi){0};
}

static bool find_queries(void) {
    bool complete = true;
#define X(name) complete &= !!(queries.name = dlsym(library, "PMPI_" #name));
    QUERIES(X)
#undef X
#define X(name) queries.name = dlsym(library, "PMPI_" #name);
    NEWER_QUERIES(X)
#undef X
    return complete;
}

/* Threads cannot race here: the first call is MPI_Init, or else an error. */
void abi_find(word caller) {
    static atomic_bool searched;
    if (atomic_exchange(&searched, true))
        return;
    void *size = find_elsewhere("PMPI_Comm_size", caller);
    if (!size || !(library = library_of(size)))
        return;
    module_of((word)size, &module);
    char version[sizeof abi.version];
    read_version(version, sizeof version);
    abi = recognize(version);
    abi.known = abi.handle_size && find_queries();
    strcpy(abi.version, version);
}

/* The next definition may be another tool's, which then still sees the call. */
void *abi_function(const char *name, word caller) {
    if (!library)
        return find_elsewhere(name, caller);
    void *function = dlsym(RTLD_NEXT, name);
    return function ? function : dlsym(library, name);
}

bool abi_is_in_library(word address) {
    Module its;
    return module_of(address, &its) && its.headers == module.headers;
}

const char *abi_op_name(word op) {
    for (int at = 0; at < PREDEFINED_OPS; at++)
        if (abi.ops[at] == op)
            return OPS[at].name;
    return "user";
}
