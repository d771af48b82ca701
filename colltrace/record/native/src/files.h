/* The process's files, laid out as in colltrace/format/paths.py. Failures leave `errno` set.
 *
 * The caller holds the lock, except for pieces.
 */
#pragma once

#include "descriptors.h"

enum { MAX_NAME_SIZE = 128 };

/* A segment that is written in place. It is opened again if the job closes its descriptor. */
typedef struct {
    Descriptor descriptor;
    unsigned number;
    bool published; /* until then its name starts with a dot, and readers pass over it */
    ino_t inode;
    size_t size;
} File;

bool make_folders(void);
bool claim_name(const char *name); /* EEXIST if it is taken */
const char *claimed_name(void);

bool file_create(File *file, unsigned number, size_t size);
bool file_publish(File *file);
bool file_allocate(File *file, size_t end);
bool file_write(File *file, const void *data, size_t start, size_t end);
int file_descriptor(File *file);          /* for use at once; -1 if there is none */
void file_close(File *file, size_t size); /* a size of 0 leaves it as it is */
void file_discard(File *file);

/* On an object store a segment is a row of files, each written once. The first starts at 0. */
bool upload_piece(unsigned number, const void *data, size_t start, size_t end);
void remove_piece(unsigned number, size_t start, size_t end);

void remove_old_segment(unsigned next_number); /* which keeps the trace under its cap */
