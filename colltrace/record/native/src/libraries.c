#include "libraries.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const LIBRARIES[] = {
    "libnccl", "librccl", "libxccl", "libccl",  "libgloo",    "libmpi",     "libpmi", "libfabric",
    "libucc.", "libucp.", "libucs.", "libuct.", "libibverbs", "libnvshmem", "libcxi", NULL,
};

static int by_name(const void *left, const void *right) { return strcmp(left, right); }

/* The kernel names the real files, with their versions; the loader names only the links. */
void add_libraries(Text *text) {
    static char names[64][96];
    size_t count = 0;
    char line[PATH_MAX + 128];
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && count < LENGTH(names) && fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = 0;
        const char *name = base_name(line);
        if (starts_with_any(name, LIBRARIES) && (!count || strcmp(name, names[count - 1])))
            snprintf(names[count++], sizeof *names, "%.95s", name);
    }
    if (maps)
        fclose(maps);
    qsort(names, count, sizeof *names, by_name);
    field(text, "libraries");
    text_add(text, "[");
    for (size_t at = 0; at < count; at++) {
        if (!at || strcmp(names[at], names[at - 1])) {
            text_comma(text);
            text_string(text, names[at]);
        }
    }
    text_add(text, "]");
}
