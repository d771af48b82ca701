#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cancellation.h"

/* Ours lie just below the usual limit. Higher ones would make the kernel's table large. */
enum { USUAL_LIMIT = 1024, ROOM = 16 };
/* The mark is the file's signal for asynchronous I/O, which is never sent, as nothing asks for
 * it. It is 0 on ordinary files. Ours take turns, since one may get the number of another. */
enum { FIRST_MARK = 35, MARKS = 30 };

static rlim_t limit_of(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

/* Never among the standard three, to which the job may print although it has closed them. */
static int moved_up(int low) {
    rlim_t limit = limit_of(RLIMIT_NOFILE);
    int fd = fcntl(low, F_DUPFD_CLOEXEC, (int)(limit < USUAL_LIMIT ? limit : USUAL_LIMIT) - ROOM);
    if (fd < 0 && low > STDERR_FILENO)
        return low;
    if (fd < 0)
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(low);
    return fd;
}

bool descriptor_open(Descriptor *descriptor, const char *path, int flags, mode_t mode) {
    static atomic_uint opened;
    WITHOUT_CANCELLATION;
    int fd = TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, mode));
    if (fd < 0 || (fd = moved_up(fd)) < 0)
        return false;
    *descriptor = (Descriptor){fd, FIRST_MARK + opened++ % MARKS};
    return !fcntl(fd, F_SETSIG, descriptor->mark);
}

bool descriptor_is_ours(const Descriptor *descriptor) {
    if (descriptor->mark && fcntl(descriptor->fd, F_GETSIG) == descriptor->mark)
        return true;
    errno = EBADF;
    return false;
}

bool descriptor_write(const Descriptor *descriptor, const void *data, size_t size, off_t offset) {
    if (size + (offset == AT_END ? 0 : offset) > limit_of(RLIMIT_FSIZE)) {
        errno = EFBIG; /* or SIGXFSZ would end the job */
        return false;
    }
    WITHOUT_CANCELLATION;
    for (size_t done = 0; done < size;) {
        if (!descriptor_is_ours(descriptor))
            return false;
        const char *rest = (const char *)data + done;
        ssize_t written = offset == AT_END
                              ? write(descriptor->fd, rest, size - done)
                              : pwrite(descriptor->fd, rest, size - done, offset + done);
        if (written > 0)
            done += written;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool descriptor_close(Descriptor *descriptor) {
    WITHOUT_CANCELLATION;
    bool closed = descriptor_is_ours(descriptor) && !close(descriptor->fd);
    descriptor->mark = 0;
    return closed;
}
