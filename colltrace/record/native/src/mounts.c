#include "mounts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "text.h"

/* ext2 and ext3 have ext4's number. They too allocate a block when zeros are written to it. */
enum { EXT4 = 0xef53, XFS = 0x58465342, TMPFS = 0x01021994, OVERLAY = 0x794c7630 };
enum { ZFS = 0x2fc12fc1, FUSE = 0x65735546 };
static const uint32_t BTRFS = 0x9123683e, F2FS = 0xf2f52010;

/* The mount types that use FUSE and are whole file systems. Any other is taken for a store's. */
static const char *const WHOLE_FILE_SYSTEMS[] = {
    "fuseblk",      "virtiofs",     "fuse.fuse-overlayfs", "fuse.ceph-fuse",
    "fuse.ceph",    "fuse.daos",    "fuse.glusterfs",      "fuse.juicefs",
    "fuse.quobyte", "fuse.sshfs",   "fuse.mergerfs",       NULL,
};

/* Lines read "36 35 98:0 /root /point options - type source options". */
static bool is_whole_file_system(const char *path) {
    struct stat status;
    FILE *mounts = stat(path, &status) ? NULL : fopen("/proc/self/mountinfo", "re");
    if (!mounts)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    bool whole = false;
    while (getline(&line, &capacity, mounts) > 0) {
        unsigned high, low;
        const char *rest = strstr(line, " - ");
        if (rest && sscanf(line, "%*d %*d %u:%u", &high, &low) == 2 &&
            makedev(high, low) == status.st_dev)
            whole = starts_with_any(rest + strlen(" - "), WHOLE_FILE_SYSTEMS);
    }
    free(line);
    fclose(mounts);
    return whole;
}

Mount mount_of(const char *path) {
    struct statfs system;
    uint32_t type = statfs(path, &system) ? 0 : system.f_type;
    if (type == EXT4 || type == XFS || type == TMPFS || type == OVERLAY)
        return MAPPABLE;
    if (type == BTRFS || type == ZFS || type == F2FS)
        return LOCAL;
    return type == FUSE && !is_whole_file_system(path) ? OBJECT_STORE : NETWORK;
}
