/* This is `stored_value` of colltrace/format/secrets.py, whose constants ../build.py passes in as
 * the macros SECRETS_*. */

#include "settings.h"

#include <fnmatch.h>
#include <locale.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const PREFIXES[] = {SECRETS_PREFIXES, NULL};
static const char *const HARMLESS_NAMES[] = {SECRETS_HARMLESS_NAMES};

enum { SECRET_NAME, TRIVIAL_VALUE, PLAIN_VALUE, PATTERNS };
static const struct {
    const char *source;
    int flags;
} SOURCES[PATTERNS] = {
    [SECRET_NAME] = {SECRETS_SECRET_NAME, REG_ICASE},
    [TRIVIAL_VALUE] = {SECRETS_TRIVIAL_VALUE},
    [PLAIN_VALUE] = {SECRETS_PLAIN_VALUE},
};
static regex_t patterns[PATTERNS];

static int search(int pattern, const char *string) {
    return regexec(&patterns[pattern], string, 0, NULL, 0);
}

static bool is_harmless(const char *name, const char *value) {
    if (search(SECRET_NAME, name) != REG_NOMATCH)
        return false;
    if (search(TRIVIAL_VALUE, value) == REG_NOERROR)
        return true;
    if (strlen(value) > SECRETS_MAX_VALUE_LENGTH || search(PLAIN_VALUE, value) != REG_NOERROR)
        return false;
    for (size_t at = 0; at < LENGTH(HARMLESS_NAMES); at++)
        if (!fnmatch(HARMLESS_NAMES[at], name, FNM_NOESCAPE))
            return true;
    return false;
}

/* CRC-16/XMODEM. */
static unsigned digest_of(const char *value) {
    uint16_t crc = 0;
    for (; *value; value++) {
        crc ^= (unsigned char)*value << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
    }
    return crc;
}

static void add_setting(Text *text, const char *entry) {
    const char *equals = strchr(entry, '=');
    if (!equals || !starts_with_any(entry, PREFIXES))
        return;
    char digest[32], *name = strndup(entry, equals - entry);
    if (!name)
        return;
    const char *value = equals + 1;
    snprintf(digest, sizeof digest, SECRETS_DIGEST_FORMAT, digest_of(value));
    field(text, name);
    text_string(text, is_harmless(name, value) ? value : digest);
    free(name);
}

static void add_each_setting(Text *text) {
    int compiled = 0;
    for (; compiled < PATTERNS; compiled++) {
        int flags = REG_EXTENDED | REG_NOSUB | SOURCES[compiled].flags;
        if (regcomp(&patterns[compiled], SOURCES[compiled].source, flags))
            break;
    }
    for (char **entry = environ; compiled == PATTERNS && *entry; entry++)
        add_setting(text, *entry);
    while (compiled--)
        regfree(&patterns[compiled]);
}

/* In the job's locale, a range of letters or a capital might mean something else. */
void add_settings(Text *text) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), before = uselocale(plain);
    field(text, "settings");
    text_add(text, "{");
    add_each_setting(text);
    text_add(text, "}");
    uselocale(before);
    if (plain)
        freelocale(plain);
}
