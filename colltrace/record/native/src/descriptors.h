/* Descriptors that are safe to use in another's process. Failures leave `errno` set.
 *
 * A job may close descriptors that it did not open, and get their numbers for its own files. So
 * ours are moved far above the numbers that `open` gives, and each bears a mark that is checked
 * before every use. The kernel answers that check alone, whereas on NFS `fstat` would flush the
 * file and ask the server.
 */
#pragma once

#include <sys/types.h>

#include "table.h"

typedef struct {
    int fd;
    int mark; /* 0: there is none */
} Descriptor;

enum { AT_END = -1 }; /* as an offset: for a file that can only be written in order */

bool descriptor_open(Descriptor *descriptor, const char *path, int flags, mode_t mode);
bool descriptor_is_ours(const Descriptor *descriptor);
/* EBADF, and nothing is written, if the job has closed it. */
bool descriptor_write(const Descriptor *descriptor, const void *data, size_t size, off_t offset);
bool descriptor_close(Descriptor *descriptor);
