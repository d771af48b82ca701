#include "config.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "warning.h"

enum { MIB = 1 << 20, DEFAULT_CAP_MB = 256, DEFAULT_STACK_DEPTH = 8 };

Config config;

static char first_folder[PATH_MAX];

const char *given_folder(void) {
    const char *folder = getenv("COLLTRACE_DIR");
    return folder && *folder ? folder : NULL;
}

static double number_setting(const char *name, double fallback, double highest) {
    const char *value = getenv(name);
    if (!value || !*value)
        return fallback;
    char *end;
    double number = strtod(value, &end);
    if (!end[strspn(end, " ")] && 1 <= number && number <= highest)
        return number;
    warn_once("%s is '%.40s', not a number from 1 to %.0f; using %.0f", name, value, highest,
              fallback);
    return fallback;
}

static bool is_on(const char *name) {
    const char *value = getenv(name), *off[] = {"", "0", "false", "no", "off"};
    for (size_t at = 0; value && at < LENGTH(off); at++)
        if (!strcasecmp(value, off[at]))
            return false;
    return value;
}

/* A relative path counts from where the process started: a rank may go to a folder of its own. */
__attribute__((constructor)) static void note_first_folder(void) {
    int error = errno;
    if (given_folder() && !getcwd(first_folder, sizeof first_folder))
        *first_folder = 0;
    errno = error;
}

static bool find_folder(const char *given) {
    const char *base = "";
    if (!strncmp(given, "~/", 2) && getenv("HOME")) {
        base = getenv("HOME");
        given += 2;
    } else if (*given != '/') {
        if (!*first_folder && !getcwd(first_folder, sizeof first_folder))
            return false;
        base = first_folder;
    }
    size_t length = snprintf(config.folder, PATH_MAX, "%s%s%s", base, *base ? "/" : "", given);
    errno = ENAMETOOLONG;
    if (length >= PATH_MAX)
        return false;
    while (length > 1 && config.folder[length - 1] == '/')
        config.folder[--length] = 0;
    return true;
}

bool read_config(void) {
    config.cap_bytes = number_setting("COLLTRACE_MAX_MB", DEFAULT_CAP_MB, 1e12) * MIB;
    config.segment_bytes = config.cap_bytes / 8 < 16 * MIB ? config.cap_bytes / 8 : 16 * MIB;
    config.stack_depth =
        number_setting("COLLTRACE_STACK_DEPTH", DEFAULT_STACK_DEPTH, MAX_STACK_DEPTH);
    config.file_mode = is_on("COLLTRACE_SHARED") ? 0666 : 0600;
    config.check_sends = is_on("COLLTRACE_CHECK_SENDS");
    return find_folder(given_folder());
}
