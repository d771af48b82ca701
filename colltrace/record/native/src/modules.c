#include "modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    word address;
    Module *module;
} Search;

static int holds_address(struct dl_phdr_info *info, size_t size, void *argument) {
    Search *search = argument;
    for (int at = 0; at < info->dlpi_phnum; at++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[at];
        if (header->p_type == PT_LOAD &&
            search->address - info->dlpi_addr - header->p_vaddr < header->p_memsz) {
            *search->module =
                (Module){info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
            return true;
        }
    }
    return false;
}

/* Not by dladdr, which waits for any thread that is inside dlopen, and that one may call MPI. */
bool module_of(word address, Module *module) {
    return dl_iterate_phdr(holds_address, &(Search){address, module});
}

const char *module_name(word address) {
    Module module;
    return module_of(address, &module) ? module.path : "";
}

static bool add_build_id(Text *text, const Module *module, const ElfW(Phdr) *notes) {
    word mask = notes->p_align == 8 ? 7 : 3, at = module->bias + notes->p_vaddr;
    for (word end = at + notes->p_memsz; at + sizeof(ElfW(Nhdr)) < end;) {
        const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
        word content = (at + sizeof *note + note->n_namesz + mask) & ~mask;
        at = (content + note->n_descsz + mask) & ~mask;
        if (note->n_type != NT_GNU_BUILD_ID || at > end || memcmp(note + 1, "GNU", 4))
            continue;
        for (word byte = 0; byte < note->n_descsz; byte++)
            text_print(text, "%02x", ((const uint8_t *)content)[byte]);
        return true;
    }
    return false;
}

/* Where the linker gave no build id, the file's size and time of change stand in. */
static void add_identity(Text *text, const Module *module, const char *path) {
    struct stat status;
    for (int at = 0; at < module->header_count; at++)
        if (module->headers[at].p_type == PT_NOTE &&
            add_build_id(text, module, &module->headers[at]))
            return;
    if (!stat(path, &status))
        text_print(text, "%ld@%ld", (long)status.st_size, (long)status.st_mtime);
}

void add_frame(Text *text, word address) {
    static char absolute[PATH_MAX];
    Module module;
    if (!module_of(address, &module))
        return;
    const char *path = module.path;
    if (*path != '/' && realpath(*path ? path : "/proc/self/exe", absolute))
        path = absolute;
    text_comma(text);
    text_add(text, "{");
    field_string(text, "module", path);
    field(text, "build_id");
    text_add(text, "\"");
    add_identity(text, &module, path);
    text_add(text, "\"");
    field_number(text, "offset", address - module.bias);
    text_add(text, "}");
}

void *library_of(const void *address) {
    Module module;
    if (!module_of((word)address, &module))
        return NULL;
    return dlopen(*module.path ? module.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
}

static void *foreign_symbol(void *library, const char *name) {
    Module ours, its;
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol || !module_of((word)symbol, &its) || !module_of((word)foreign_symbol, &ours))
        return NULL;
    return its.headers == ours.headers ? NULL : symbol;
}

static int list_path(struct dl_phdr_info *info, size_t size, void *paths) {
    text_add(paths, info->dlpi_name);
    text_add(paths, "\n");
    return false;
}

void *find_elsewhere(const char *name, word caller) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (symbol || (symbol = foreign_symbol(library_of((void *)caller), name)))
        return symbol;
    Text paths = {0};
    dl_iterate_phdr(list_path, &paths);
    char *rest = paths.data, *path;
    while (!symbol && (path = strsep(&rest, "\n"))) {
        void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        symbol = foreign_symbol(library, name);
        if (library && !symbol)
            dlclose(library);
    }
    text_free(&paths);
    return symbol;
}
