/* The process's files, laid out as in colltrace/format/paths.py. Failures leave `errno` set. */
#pragma once

#include <sys/types.h>

#include "table.h"

enum { MAX_NAME_SIZE = 128 };

typedef struct {
    int fd;
    ino_t inode;
    size_t size;
    bool mappable; /* a write into allocated blocks cannot fail, so a mapping raises no SIGBUS */
    bool local;
} File;

bool make_folders(void);
bool claim_name(const char *name); /* EEXIST if it is taken */
const char *claimed_name(void);
void release_claim(void);

bool create_segment(File *file, unsigned number, size_t size); /* hidden until it is published */
bool publish_segment(unsigned number);
void remove_old_segment(unsigned next_number);

bool file_allocate(File *file, size_t end);
bool file_write(const File *file, const void *data, size_t start, size_t end);
void file_close(File *file, size_t size); /* a size of 0 leaves it as it is */
