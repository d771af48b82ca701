#include "lineage.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_GENERATIONS = 16 };

void add_pid_namespace(Text *text) {
    struct stat status;
    if (!stat("/proc/self/ns/pid", &status))
        field_number(text, "pid_namespace", status.st_ino);
}

/* Fields 4 and 22 of proc_pid_stat(5). Field 2 is a name in brackets, and may hold anything. */
static bool read_parent_and_start(int pid, int *parent, unsigned long long *start) {
    char path[32], line[1024];
    sprintf(path, "/proc/%d/stat", pid);
    read_kernel_file(path, line, sizeof line);
    const char *rest = strrchr(line, ')');
    const char *format = ") %*c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                         "%*s %llu";
    return rest && sscanf(rest, format, parent, start) == 2;
}

void add_lineage(Text *text) {
    field(text, "lineage");
    text_add(text, "[");
    int pid = getpid(), parent;
    unsigned long long start;
    for (int generation = 0; generation < MAX_GENERATIONS; generation++, pid = parent) {
        if (!pid || !read_parent_and_start(pid, &parent, &start))
            break;
        text_comma(text);
        text_print(text, "\"%d.%llu\"", pid, start);
    }
    text_add(text, "]");
}
