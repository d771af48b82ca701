#include "datatypes.h"

#include <stdlib.h>
#include <string.h>

#include "forward.h"
#include "journal.h"
#include "recorders.h"
#include "repeats.h"

enum { MAX_ELEMENTS = 1024, MAX_PERIOD = 256, MAX_NAMES = 1 << 12 };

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

static Table known, names;

static bool list_of(word handle, List *list, int nesting);

static bool add_element(List *list, int class, int64_t size) {
    if (size < 1 || size & (size - 1))
        return false;
    list->elements[list->count++] = class + CLASSES * __builtin_ctzl(size);
    return true;
}

static bool list_predefined(word handle, List *list) {
    char name[512] = "";
    int length;
    int64_t size = size_of_type(handle);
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
static bool list_blocks(const Contents *contents, List *list, int nesting) {
    const int64_t *lengths = contents->numbers + 1;
    List first = {0}, part;
    bool uniform = true, fits = true;
    for (int64_t block = 0; block < contents->part_count; block++) {
        word type = part_of(contents, block);
        int64_t bytes = size_of_type(type) * lengths[block];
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

static bool list_of(word handle, List *list, int nesting) {
    Contents contents;
    bool listed;
    list->count = 0;
    if (nesting > MAX_NESTING || !read_contents(handle, &contents))
        return false;
    if (!contents.part_count)
        listed = list_predefined(handle, list);
    else if (contents.part_count == 1)
        listed = list_of(part_of(&contents, 0), list, nesting + 1);
    else
        listed = contents.number_count > contents.part_count &&
                 list_blocks(&contents, list, nesting + 1);
    free_contents(&contents);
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
    Datatype *type = table_find(&known, handle);
    if (type)
        footprint_release(type->footprint);
    free(type);
    table_remove(&known, handle);
}

SELDOM static Datatype learn(word handle, bool predefined) {
    List list;
    unlock();
    thread.depth++;
    int64_t size = size_of_type(handle);
    bool listed = size > 0 && list_of(handle, &list, 0);
    int64_t extent = 0;
    Footprint *footprint = footprint_of(handle, &extent);
    thread.depth--;
    lock();
    Datatype type = {size, listed ? name_for(&list) : NULL, predefined, extent, footprint};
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

bool buffer_of(const Call *call, char buffer, int blocks, Series *bytes) {
    bool second = buffer == 'B' && HAS(call, 'T'); /* a reduction's two buffers share the rest */
    int64_t count = count_in(call, second ? 'C' : 'c');
    if (blocks <= 0 || count <= 0 || __builtin_mul_overflow(count, blocks, &count))
        return false;
    Datatype type = datatype_of(HANDLE(call, second ? 'T' : 't'));
    return make_series(bytes, ARGUMENT(call, buffer), count, type.extent, type.footprint);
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
