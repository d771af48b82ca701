/* The job's MPI library. This one is built without mpi.h, passes arguments as machine words, and
 * learns at run time which of three binary interfaces it sits on. */
#pragma once

#include "text.h"

enum { MAX_ARGUMENTS = 13, SUCCESS = 0, UNDEFINED = -32766, MAX_STATUS_INTS = 8 };
enum { PREDEFINED_OPS = 14 };

typedef int (*Function)(word, word, word, word, word, word, word, word, word, word, word, word,
                        word);

typedef struct {
    bool known;
    enum { MPICH, OPEN_MPI, STANDARD } family;
    char version[160];
    size_t handle_size;
    word world, self, null_comm, null_group, null_type, null_op, null_request;
    word ops[PREDEFINED_OPS];
    word in_place, ignored_status;
    int any_source, any_tag, proc_null, root, exclusive_lock;
    int status_ints, source_at; /* the tag and the error follow the source */
    int tag_limit_key, cartesian, graph, distributed_graph;
    int error_in_status;
    bool (*is_predefined_type)(word handle);
} Abi;

/* What the recorder itself asks of MPI. None of it communicates. */
#define QUERIES(X)                                                                                 \
    X(Cartdim_get) X(Comm_get_attr) X(Comm_group) X(Comm_rank) X(Comm_remote_group)                \
    X(Comm_remote_size) X(Comm_size) X(Comm_test_inter) X(Dist_graph_neighbors_count)              \
    X(Error_class) X(Error_string) X(Graph_neighbors_count) X(Group_free) X(Group_size)            \
    X(Group_translate_ranks) X(Test_cancelled) X(Topo_test) X(Type_free) X(Type_get_contents)      \
    X(Type_get_envelope) X(Type_get_name) X(Type_size_x) X(Type_get_extent_x)                      \
    X(Type_get_true_extent_x) X(Initialized)
#define NEWER_QUERIES(X) X(Type_get_contents_c) X(Type_get_envelope_c)

typedef struct {
#define X(name) Function name;
    QUERIES(X) NEWER_QUERIES(X)
#undef X
} Queries;

extern Abi abi;
extern Queries queries;
extern bool finalized; /* MPI_Finalize has returned */
extern int tag_limit;

void abi_find(word caller);
void *abi_function(const char *name, word caller);
bool abi_is_in_library(word address);
const char *abi_op_name(word op);

static inline int invoke(Function function, const word a[MAX_ARGUMENTS]) {
    return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11],
                    a[12]);
}

#define AT(variable) ((word)&(variable))
#define ASK(name, ...) (invoke(queries.name, (word[MAX_ARGUMENTS]){__VA_ARGS__}) == SUCCESS)

/* An int in a register leaves the upper half undefined. */
static inline word as_handle(word argument) {
    return abi.handle_size == 4 ? (uint32_t)argument : argument;
}

static inline word handle_at(word address) {
    return abi.handle_size == 4 ? *(const uint32_t *)address : *(const word *)address;
}
