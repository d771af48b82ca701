#include "environment.h"

#include <ctype.h>
#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_VALUE_LENGTH = 1000, MIN_TOKEN_LENGTH = 24 };

static const char *const PREFIXES[] = {
    "NCCL_", "TORCH_", "GLOO_", "I_MPI_", "MPICH_", "MPIR_CVAR_", "OMPI_MCA_", "UCX_", "FI_", NULL,
};
static const char SECRET_NAME[] =
    "SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|APIKEY|AUTH|PRECONDITION_TRANSPORTS"
    "|(^|_)(KEY|KEYS|PASS|PWD)(_|$)";
static const char SECRET_VALUE[] =
    "://[^/[:space:]]*@|-----BEGIN|(^|[^[:alnum:]_])bearer[[:space:]]"
    "|(secret|token|passw[[:alnum:]_]*|key|sig|signature)[[:space:]]*[=:]"
    "|(^|[^[:alnum:]_])(sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[[:alpha:]]-|AKIA|eyJ)"
    "[[:alnum:]_-]{8}|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
static const char *const LIBRARIES[] = {
    "libnccl", "librccl", "libxccl", "libccl",  "libgloo",    "libmpi",     "libpmi", "libfabric",
    "libucc.", "libucp.", "libucs.", "libuct.", "libibverbs", "libnvshmem", "libcxi", NULL,
};

/* A long run of mixed letters and digits. */
static bool has_token(const char *value) {
    int length = 0, letters = 0, digits = 0;
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        if (!isalnum(*at) && *at != '+' && *at != '=') {
            length = letters = digits = 0;
            continue;
        }
        letters += !!isalpha(*at);
        digits += !!isdigit(*at);
        if (++length >= MIN_TOKEN_LENGTH && letters && digits)
            return true;
    }
    return false;
}

static void add_setting(Text *text, const char *entry, const regex_t *secret_name,
                        const regex_t *secret_value) {
    char name[256], value[2 * MAX_VALUE_LENGTH + 1];
    const char *equals = strchr(entry, '=');
    if (!equals || !starts_with_any(entry, PREFIXES))
        return;
    snprintf(name, sizeof name, "%.*s", (int)(equals - entry), entry);
    snprintf(value, sizeof value, "%s", equals + 1);
    if (regexec(secret_name, name, 0, NULL, 0) != REG_NOMATCH ||
        regexec(secret_value, value, 0, NULL, 0) != REG_NOMATCH || has_token(value))
        return;
    value[MAX_VALUE_LENGTH] = 0;
    field(text, name);
    text_string(text, value);
}

void add_settings(Text *text) {
    int flags = REG_EXTENDED | REG_ICASE | REG_NOSUB;
    regex_t secret_name, secret_value;
    field(text, "settings");
    text_add(text, "{");
    if (!regcomp(&secret_name, SECRET_NAME, flags)) {
        if (!regcomp(&secret_value, SECRET_VALUE, flags)) {
            for (char **entry = environ; *entry; entry++)
                add_setting(text, *entry, &secret_name, &secret_value);
            regfree(&secret_value);
        }
        regfree(&secret_name);
    }
    text_add(text, "}");
}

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
