/* Building lines of JSON, and other small work on strings. */
#pragma once

#include "table.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define PRINTS(format_at) __attribute__((format(printf, format_at, format_at + 1)))

typedef struct {
    char *data;
    size_t size, capacity;
    bool fixed;  /* `data` is the caller's, and does not grow */
    bool broken; /* something did not fit */
} Text;

void text_add(Text *text, const char *piece);
void text_print(Text *text, const char *format, ...) PRINTS(2);
void text_number(Text *text, int64_t number);
void text_string(Text *text, const char *string);
void text_comma(Text *text); /* unless a list or an object has just begun */
void text_free(Text *text);

void begin_record(Text *text, const char *type);
void field(Text *text, const char *name);
void field_number(Text *text, const char *name, int64_t number);
void field_string(Text *text, const char *name, const char *string); /* none for NULL or "" */
void field_flag(Text *text, const char *name, bool flag);            /* none for false */
void field_ranks(Text *text, const char *name, const int *ranks, int count); /* NULL: 0, 1, ... */

const char *base_name(const char *path);
bool starts_with_any(const char *string, const char *const prefixes[]); /* ends with NULL */
size_t read_kernel_file(const char *path, char *buffer, size_t size);
