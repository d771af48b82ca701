#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config.h"

enum { CREATE = O_CREAT | O_EXCL, LOCK_TRIES = 100 };

typedef char Path[PATH_MAX + 256];

static char claimed[MAX_NAME_SIZE];
static Path path, other_path; /* not on the stack, which may be small in a thread of the job */

static char *segment_path(Path into, const char *place, unsigned number, const char *suffix) {
    snprintf(into, sizeof(Path), "%s/%s%s.%u.%s", config.folder, place, claimed, number, suffix);
    return into;
}

static char *file_path(Path into, const File *file) {
    return segment_path(into, file->published ? "journal/" : "journal/.", file->number, "journal");
}

static char *piece_path(Path into, unsigned number, size_t start, size_t end) {
    char suffix[64];
    sprintf(suffix, "pieces/%zu-%zu", start, end);
    return segment_path(into, "journal/", number, start ? suffix : "journal");
}

static bool make_folder_at(const char *folder) {
    mode_t mode = config.file_mode | (config.file_mode & 0444) >> 2;
    return !TEMP_FAILURE_RETRY(mkdir(folder, mode)) || errno == EEXIST;
}

static bool make_folder(const char *name) {
    snprintf(path, sizeof path, "%s/%s", config.folder, name);
    return make_folder_at(path);
}

static bool make_parents(void) {
    strcpy(path, config.folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    return make_folder("");
}

bool make_folders(void) {
    bool has_root = make_folder("") || (errno == ENOENT && make_parents());
    return has_root && make_folder("processes") && make_folder("journal");
}

/* A lock lasts while anything refers to its open file. A mapping does so as well as a descriptor,
 * and the job cannot close it. */
static void hold_lock(Descriptor *claim) {
    /* A reader may be testing the lock just now. Some file systems have none. */
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        if (!flock(claim->fd, LOCK_EX | LOCK_NB) || errno != EAGAIN)
            break;
        usleep(1000);
    }
    void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, claim->fd, 0);
    if (page != MAP_FAILED) {
        madvise(page, 1, MADV_DONTFORK); /* a child may outlive the rank */
        descriptor_close(claim);
    }
}

bool claim_name(const char *name) {
    Descriptor claim;
    snprintf(path, sizeof path, "%s/processes/%s", config.folder, name);
    if (!descriptor_open(&claim, path, O_RDWR | CREATE, config.file_mode))
        return false;
    snprintf(claimed, sizeof claimed, "%s", name);
    hold_lock(&claim);
    return true;
}

const char *claimed_name(void) { return claimed; }

static ino_t inode_of(const Descriptor *descriptor) {
    struct stat status;
    return fstat(descriptor->fd, &status) ? 0 : status.st_ino;
}

bool file_create(File *file, unsigned number, size_t size) {
    *file = (File){.number = number};
    if (!descriptor_open(&file->descriptor, file_path(path, file), O_RDWR | CREATE,
                         config.file_mode))
        return false;
    file->inode = inode_of(&file->descriptor);
    if (file_allocate(file, size))
        return true;
    file_discard(file);
    return false;
}

bool file_publish(File *file) {
    segment_path(other_path, "journal/", file->number, "journal");
    return file->published = !TEMP_FAILURE_RETRY(rename(file_path(path, file), other_path));
}

/* Only the same file will do: its name may have been given to a copy. */
SELDOM static bool reopen(File *file) {
    if (!file->size || !descriptor_open(&file->descriptor, file_path(path, file), O_RDWR, 0))
        return false;
    if (inode_of(&file->descriptor) == file->inode)
        return true;
    descriptor_close(&file->descriptor);
    errno = ESTALE;
    return false;
}

int file_descriptor(File *file) {
    return descriptor_is_ours(&file->descriptor) || reopen(file) ? file->descriptor.fd : -1;
}

bool file_write(File *file, const void *data, size_t start, size_t end) {
    if (descriptor_write(&file->descriptor, data, end - start, start))
        return true;
    if (errno != EBADF || !reopen(file))
        return false;
    return descriptor_write(&file->descriptor, data, end - start, start);
}

/* Written zeros reserve their blocks everywhere, and their pages are then cheap to map. */
bool file_allocate(File *file, size_t end) {
    static char zeros[1 << 18];
    while (file->size < end) {
        size_t next = (file->size / sizeof zeros + 1) * sizeof zeros;
        if (next > end)
            next = end;
        if (!file_write(file, zeros, file->size, next))
            return false;
        file->size = next;
    }
    return true;
}

void file_close(File *file, size_t size) {
    int fd = size ? file_descriptor(file) : -1;
    if (fd >= 0 && ftruncate(fd, size)) {
        /* Readers pass over the zeros that stay. */
    }
    descriptor_close(&file->descriptor);
    file->size = 0;
}

void file_discard(File *file) {
    int error = errno;
    file_close(file, 0);
    unlink(file_path(path, file));
    errno = error;
}

bool upload_piece(unsigned number, const void *data, size_t start, size_t end) {
    Path piece;
    Descriptor descriptor;
    if (start && !make_folder_at(segment_path(piece, "journal/", number, "pieces")))
        return false;
    piece_path(piece, number, start, end);
    if (!descriptor_open(&descriptor, piece, O_WRONLY | CREATE, config.file_mode))
        return false;
    bool written = descriptor_write(&descriptor, data, end - start, AT_END);
    int error = errno;
    if (!descriptor_close(&descriptor)) /* which is where a store reports a failed upload */
        return false;
    errno = error;
    return written;
}

void remove_piece(unsigned number, size_t start, size_t end) {
    Path piece;
    unlink(piece_path(piece, number, start, end));
}

static void remove_pieces(unsigned number) {
    DIR *folder = opendir(segment_path(path, "journal/", number, "pieces"));
    if (!folder)
        return;
    size_t start, end;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (sscanf(entry->d_name, "%zu-%zu", &start, &end) == 2)
            unlink(piece_path(other_path, number, start, end));
    closedir(folder);
    rmdir(path);
}

void remove_old_segment(unsigned next_number) {
    word kept = config.cap_bytes / config.segment_bytes;
    if (next_number < kept)
        return;
    unlink(segment_path(path, "journal/", next_number - kept, "journal"));
    remove_pieces(next_number - kept);
    unlink(segment_path(path, "calls/", next_number - kept, "parquet"));
    unlink(segment_path(path, "events/", next_number - kept, "parquet"));
}
