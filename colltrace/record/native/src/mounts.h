/* What kind of file system holds the trace. */
#pragma once

typedef enum {
    MAPPABLE,    /* local, and a write into allocated blocks cannot fail: no SIGBUS in a mapping */
    LOCAL,       /* as with copy on write, where it can */
    NETWORK,     /* other hosts see what has been synced */
    OBJECT_STORE /* a file is written once, in order, and uploaded whole when it is closed */
} Mount;

Mount mount_of(const char *path);
