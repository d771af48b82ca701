/* The executable and the shared libraries that are loaded. */
#pragma once

#include <link.h>

#include "text.h"

typedef struct {
    const char *path; /* "" for the executable */
    word bias;        /* an address less this is an address in the file */
    const ElfW(Phdr) *headers;
    int header_count;
} Module;

bool module_of(word address, Module *module);
const char *module_name(word address);    /* its path; "" for the executable, or for none */
void add_frame(Text *text, word address); /* as JSON; nothing for an address in no module */

/* A function of another library, also of one that was loaded with RTLD_LOCAL. */
void *find_elsewhere(const char *name, word caller);
void *library_of(const void *address); /* for dlsym */
