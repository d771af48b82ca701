#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "config.h"

enum { EXT4 = 0xef53, XFS = 0x58465342, TMPFS = 0x01021994, OVERLAY = 0x794c7630 };
static const uint32_t ZFS = 0x2fc12fc1, BTRFS = 0x9123683e, F2FS = 0xf2f52010;

typedef char Path[PATH_MAX + 256];

static File claim = {.fd = -1};
static char claimed[MAX_NAME_SIZE];

static char *segment_path(Path path, const char *place, unsigned number, const char *suffix) {
    snprintf(path, sizeof(Path), "%s/%s%s.%u.%s", config.folder, place, claimed, number,
             suffix);
    return path;
}

/* A job may close descriptors that it did not open, and get their numbers for its own files. */
static bool is_ours(const File *file) {
    struct stat status;
    if (file->fd >= 0 && !fstat(file->fd, &status) && status.st_ino == file->inode)
        return true;
    errno = EBADF;
    return false;
}

static bool create(File *file, const char *path) {
    struct stat status;
    struct statfs system;
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, config.file_mode);
    if (fd < 0 || fstat(fd, &status))
        return false;
    uint32_t type = fstatfs(fd, &system) ? 0 : system.f_type;
    bool mappable = type == EXT4 || type == XFS || type == TMPFS || type == OVERLAY;
    bool local = mappable || type == BTRFS || type == ZFS || type == F2FS;
    *file = (File){fd, status.st_ino, 0, mappable, local};
    return true;
}

static bool make_folder(const char *name) {
    Path path;
    snprintf(path, sizeof path, "%s/%s", config.folder, name);
    return !mkdir(path, config.file_mode | (config.file_mode & 0444) >> 2) || errno == EEXIST;
}

static bool make_parents(void) {
    Path path;
    strcpy(path, config.folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    return make_folder("");
}

bool make_folders(void) {
    return (make_folder("") || (errno == ENOENT && make_parents())) && make_folder("processes") &&
           make_folder("journal");
}

bool claim_name(const char *name) {
    Path path;
    snprintf(path, sizeof path, "%s/processes/%s", config.folder, name);
    if (!create(&claim, path))
        return false;
    snprintf(claimed, sizeof claimed, "%s", name);
    /* A reader may be testing the lock just now. Some file systems have none. */
    for (int tries = 0; tries < 100 && flock(claim.fd, LOCK_EX | LOCK_NB) && errno == EAGAIN;) {
        usleep(1000);
        tries++;
    }
    return true;
}

const char *claimed_name(void) { return claimed; }

void release_claim(void) { file_close(&claim, 0); }

bool create_segment(File *file, unsigned number, size_t size) {
    Path path;
    if (!create(file, segment_path(path, "journal/.", number, "journal")))
        return false;
    if (file_allocate(file, size))
        return true;
    int error = errno;
    file_close(file, 0);
    unlink(path);
    errno = error;
    return false;
}

bool publish_segment(unsigned number) {
    Path hidden, path;
    return !rename(segment_path(hidden, "journal/.", number, "journal"),
                   segment_path(path, "journal/", number, "journal"));
}

void remove_old_segment(unsigned next_number) {
    Path path;
    word kept = config.cap_bytes / config.segment_bytes;
    if (next_number < kept)
        return;
    unlink(segment_path(path, "journal/", next_number - kept, "journal"));
    unlink(segment_path(path, "calls/", next_number - kept, "parquet"));
    unlink(segment_path(path, "events/", next_number - kept, "parquet"));
}

/* Written zeros reserve their blocks everywhere, and their pages are then cheap to map. */
bool file_allocate(File *file, size_t end) {
    static char zeros[1 << 18];
    for (size_t next; file->size < end; file->size = next) {
        next = (file->size / sizeof zeros + 1) * sizeof zeros;
        if (!file_write(file, zeros, file->size, next = next < end ? next : end))
            return false;
    }
    return true;
}

bool file_write(const File *file, const void *data, size_t start, size_t end) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && end > limit.rlim_cur) { /* or SIGXFSZ ends the job */
        errno = EFBIG;
        return false;
    }
    if (!is_ours(file))
        return false;
    for (size_t at = start; at < end;) {
        ssize_t written = pwrite(file->fd, (const char *)data + (at - start), end - at, at);
        if (written <= 0 && errno != EINTR)
            return false;
        at += written > 0 ? written : 0;
    }
    return true;
}

void file_close(File *file, size_t size) {
    if (is_ours(file)) {
        if (size && ftruncate(file->fd, size)) {
            /* Readers pass over the zeros that stay. */
        }
        close(file->fd);
    }
    file->fd = -1;
}
