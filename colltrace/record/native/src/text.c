#include "text.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void append(Text *text, const char *piece, size_t size) {
    if (text->size + size >= text->capacity) {
        size_t capacity = 2 * (text->size + size) + 256;
        char *data = text->fixed ? NULL : realloc(text->data, capacity);
        if (!data) {
            text->broken = true;
            return;
        }
        text->data = data;
        text->capacity = capacity;
    }
    memcpy(text->data + text->size, piece, size);
    text->size += size;
    text->data[text->size] = 0;
}

void text_add(Text *text, const char *piece) { append(text, piece, strlen(piece)); }

void text_print(Text *text, const char *format, ...) {
    char piece[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    text_add(text, piece);
}

void text_number(Text *text, int64_t number) {
    char digits[24], *end = digits + sizeof digits, *first = end;
    word rest = number < 0 ? -(word)number : (word)number;
    do
        *--first = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0)
        *--first = '-';
    append(text, first, end - first);
}

/* Bytes above ASCII stay as they are: the reader takes them for UTF-8. */
void text_string(Text *text, const char *string) {
    text_add(text, "\"");
    for (; *string; string++) {
        if (*string == '"' || *string == '\\' || (unsigned char)*string < ' ')
            text_print(text, "\\u%04x", *string);
        else
            append(text, string, 1);
    }
    text_add(text, "\"");
}

void text_comma(Text *text) {
    if (text->size && !strchr("[{", text->data[text->size - 1]))
        text_add(text, ",");
}

void text_free(Text *text) {
    if (!text->fixed)
        free(text->data);
    *text = (Text){0};
}

void begin_record(Text *text, const char *type) {
    text_add(text, "{");
    field_string(text, "type", type);
}

void field(Text *text, const char *name) {
    text_comma(text);
    text_string(text, name);
    text_add(text, ":");
}

void field_number(Text *text, const char *name, int64_t number) {
    field(text, name);
    text_number(text, number);
}

void field_string(Text *text, const char *name, const char *string) {
    if (string && *string) {
        field(text, name);
        text_string(text, string);
    }
}

void field_flag(Text *text, const char *name, bool flag) {
    if (flag) {
        field(text, name);
        text_add(text, "true");
    }
}

/* As ranges, exactly as colltrace.format.ranks.to_ranges makes them. */
void field_ranks(Text *text, const char *name, const int *ranks, int count) {
    field(text, name);
    text_add(text, "[");
    if (!ranks)
        text_print(text, "[0,%d,1]", count);
    for (int first = 0, last; ranks && first < count; first = last + 1) {
        int step = first + 1 < count ? ranks[first + 1] - ranks[first] : 1;
        for (last = first; last + 1 < count && ranks[last + 1] == ranks[last] + step;)
            last++;
        text_comma(text);
        text_print(text, "[%d,%d,%d]", ranks[first], ranks[last] + (step > 0 ? 1 : -1), step);
    }
    text_add(text, "]");
}

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool starts_with_any(const char *string, const char *const prefixes[]) {
    for (; *prefixes; prefixes++)
        if (!strncmp(string, *prefixes, strlen(*prefixes)))
            return true;
    return false;
}

size_t read_kernel_file(const char *path, char *buffer, size_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, buffer, size - 1);
    if (fd >= 0)
        close(fd);
    buffer[got > 0 ? got : 0] = 0;
    return got > 0 ? got : 0;
}
