#include "datatypes.h"

#include <stdlib.h>
#include <string.h>

#include "forward.h"
#include "journal.h"
#include "recorders.h"
#include "repeats.h"

enum { MAX_ELEMENTS = 1024, MAX_PERIOD = 256, MAX_NESTING = 16, MAX_NAMES = 1 << 12 };

/* An element is a class, plus CLASSES times the base-2 logarithm of its size. */
enum { SIGNED, UNSIGNED, FLOAT, BRAIN_FLOAT, COMPLEX, BOOL, CLASSES };
static const char *const CLASS_NAMES[] = {"int", "uint", "float", "bfloat", "complex", "bool"};

/* The first part that a predefined type's name contains decides. Raw bytes match any type. */
static const struct {
    const char *part;
    int class;
} BASIC[] = {
    {"BOOL", BOOL},    {"LOGICAL", BOOL},  {"COMPLEX", COMPLEX},   {"BFLOAT", BRAIN_FLOAT},
    {"FLOAT", FLOAT},  {"DOUBLE", FLOAT},  {"REAL", FLOAT},        {"UNSIGNED", UNSIGNED},
    {"UINT", UNSIGNED}, {"INT", SIGNED},   {"LONG", SIGNED},       {"SHORT", SIGNED},
    {"CHAR", SIGNED},  {"OFFSET", SIGNED}, {"COUNT", SIGNED},
};

typedef struct {
    int count;
    uint8_t elements[MAX_ELEMENTS];
} List;

typedef struct {
    int64_t integers, addresses, large_counts, types;
} Envelope;

static Table known, names;

static bool list_of(word handle, List *list, int nesting);

static int64_t size_of(word handle) {
    int64_t size;
    return ASK(Type_size_x, handle, AT(size)) && size >= 0 ? size : UNKNOWN;
}

static bool add_element(List *list, int class, int64_t size) {
    if (size < 1 || size & (size - 1))
        return false;
    list->elements[list->count++] = class + CLASSES * __builtin_ctzl(size);
    return true;
}

static bool list_predefined(word handle, List *list) {
    char name[512] = "";
    int length;
    int64_t size = size_of(handle);
    if (!ASK(Type_get_name, handle, AT(name), AT(length)) || strncmp(name, "MPI", 3))
        return false;
    bool twice = !strncmp(name, "MPI_2", 5);
    bool with_index =
        length > 8 && !strcmp(name + length - 4, "_INT") && !strstr(name, "LONG_LONG");
    for (size_t at = 0; at < LENGTH(BASIC); at++) {
        if (!strstr(name, BASIC[at].part))
            continue;
        if (!with_index)
            return add_element(list, BASIC[at].class, twice ? size / 2 : size);
        return add_element(list, BASIC[at].class, size - sizeof(int)) &&
               add_element(list, SIGNED, sizeof(int));
    }
    return false;
}

static bool envelope_of(word handle, Envelope *found) {
    int integers, addresses, types, combiner;
    if (queries.Type_get_envelope_c) /* the older form refuses types with large counts */
        return ASK(Type_get_envelope_c, handle, AT(found->integers), AT(found->addresses),
                   AT(found->large_counts), AT(found->types), AT(combiner));
    if (!ASK(Type_get_envelope, handle, AT(integers), AT(addresses), AT(types), AT(combiner)))
        return false;
    *found = (Envelope){integers, addresses, 0, types};
    return true;
}

static void shorten(List *list) {
    for (int period = 1; period < list->count; period++)
        if (list->count % period == 0 &&
            !memcmp(list->elements, list->elements + period, list->count - period))
            list->count = period;
}

static int64_t bytes_in(const List *list) {
    int64_t bytes = 0;
    for (int at = 0; at < list->count; at++)
        bytes += 1 << list->elements[at] / CLASSES;
    return bytes;
}

/* A struct. One whose blocks all repeat the same list may be of any length. */
static bool list_blocks(word types, const int64_t *lengths, int64_t count, List *list,
                        int nesting) {
    List first = {0}, part;
    bool uniform = true, fits = true;
    for (int64_t block = 0; block < count; block++) {
        word type = handle_at(types + block * abi.handle_size);
        int64_t bytes = size_of(type) * lengths[block];
        if (!bytes)
            continue;
        if (!list_of(type, &part, nesting))
            return false;
        if (!first.count)
            first = part;
        uniform &= part.count == first.count && !memcmp(part.elements, first.elements, part.count);
        for (int64_t left = bytes / bytes_in(&part); left > 0; left--) {
            if (!(fits &= list->count + part.count <= MAX_ELEMENTS))
                break;
            memcpy(list->elements + list->count, part.elements, part.count);
            list->count += part.count;
        }
    }
    if (uniform)
        *list = first;
    return uniform || fits;
}

/* MPI hands out a new reference to each part that is itself derived. */
static void free_parts(word types, int64_t count) {
    Envelope envelope;
    for (word part = types; part < types + count * abi.handle_size; part += abi.handle_size)
        if (!abi.is_predefined_type(handle_at(part)) && envelope_of(handle_at(part), &envelope) &&
            envelope.types)
            (void)ASK(Type_free, part);
}

static bool list_derived(word handle, Envelope e, List *list, int nesting) {
    int64_t *counts = calloc(2 * e.integers + e.large_counts + e.addresses + e.types, sizeof(word));
    if (!counts)
        return false;
    word addresses = (word)(counts + e.integers + e.large_counts);
    word types = addresses + e.addresses * sizeof(word);
    int *integers = (int *)(types + e.types * sizeof(word));
    bool listed = queries.Type_get_contents_c
                      ? ASK(Type_get_contents_c, handle, e.integers, e.addresses, e.large_counts,
                            e.types, (word)integers, addresses, (word)counts, types)
                      : ASK(Type_get_contents, handle, e.integers, e.addresses, e.types,
                            (word)integers, addresses, types);
    if (listed) {
        for (int64_t at = 0; !e.large_counts && at < e.integers; at++)
            counts[at] = integers[at];
        if (e.types == 1)
            listed = list_of(handle_at(types), list, nesting);
        else
            listed = e.integers + e.large_counts > e.types &&
                     list_blocks(types, counts + 1, e.types, list, nesting);
        free_parts(types, e.types);
    }
    free(counts);
    return listed;
}

static bool list_of(word handle, List *list, int nesting) {
    Envelope envelope;
    list->count = 0;
    if (nesting > MAX_NESTING || !envelope_of(handle, &envelope))
        return false;
    bool listed = envelope.types ? list_derived(handle, envelope, list, nesting + 1)
                                 : list_predefined(handle, list);
    shorten(list);
    return listed && list->count;
}

static const char *name_for(const List *list) {
    word key = hash_bytes(0, list->elements, list->count);
    char *name = table_find(&names, key);
    if (name || list->count > MAX_PERIOD || names.count >= MAX_NAMES)
        return name;
    Text text = {0};
    for (int at = 0; at < list->count; at++) {
        int class = list->elements[at] % CLASSES;
        text_comma(&text);
        text_add(&text, CLASS_NAMES[class]);
        if (class != BOOL)
            text_number(&text, 8 << list->elements[at] / CLASSES);
    }
    return !text.broken && table_put(&names, key, (word)text.data) ? text.data : NULL;
}

static void forget(word handle) {
    forget_repeats();
    free(table_find(&known, handle));
    table_remove(&known, handle);
}

static Datatype learn(word handle, bool predefined) {
    List list;
    unlock();
    thread.depth++;
    int64_t size = size_of(handle);
    bool listed = size > 0 && list_of(handle, &list, 0);
    thread.depth--;
    lock();
    Datatype type = {size, listed ? name_for(&list) : NULL, predefined};
    Datatype *kept = malloc(sizeof type);
    forget(handle);
    if (kept && table_put(&known, handle, (word)kept))
        *kept = type;
    return type;
}

Datatype datatype_of(word handle) {
    Datatype *type = table_find(&known, handle);
    if (type)
        return *type;
    if (handle == abi.null_type || finalized || !abi.is_predefined_type(handle))
        return (Datatype){UNKNOWN};
    return learn(handle, true);
}

int track_type_commit(Call *call) {
    int result = pass(call);
    if (result == SUCCESS) {
        word handle = handle_at(ARGUMENT(call, 't'));
        learn(handle, abi.is_predefined_type(handle));
    }
    return result;
}

int track_type_dup(Call *call) {
    int result = pass(call);
    if (result == SUCCESS)
        learn(handle_at(ARGUMENT(call, 'T')), false);
    return result;
}

int track_type_free(Call *call) {
    if (ARGUMENT(call, 't'))
        forget(handle_at(ARGUMENT(call, 't')));
    return pass(call);
}
