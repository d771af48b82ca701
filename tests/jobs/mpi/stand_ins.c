/* Small libraries that stand in for what a test machine lacks. A macro chooses which. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define NEXT(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

#ifdef MAGIC /* the number by which a file system tells its type */

int statfs(const char *path, struct statfs *system) {
    int result = NEXT(statfs)(path, system);
    return system->f_type = MAGIC, result;
}

int fstatfs(int fd, struct statfs *system) {
    int result = NEXT(fstatfs)(fd, system);
    return system->f_type = MAGIC, result;
}

#endif

#if defined(CRAY_MPICH) /* in front of a real MPICH */

int PMPI_Get_library_version(char *version, int *length) {
    *length = sprintf(version, "MPI VERSION    : CRAY MPICH version 8.1.28.15\nMPI BUILD INFO : ");
    return 0;
}

int PMPI_Comm_size(int comm, int *size) {
    return ((int (*)(int, int *))dlsym(RTLD_NEXT, "PMPI_Comm_size"))(comm, size);
}

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *provided) {
    const char *enabled = getenv("MPICH_GPU_SUPPORT_ENABLED");
    if (enabled && !strcmp(enabled, "1") && !dlsym(RTLD_DEFAULT, "gtl_is_loaded"))
        abort();
    int (*init)(int *, char ***, int, int *) = dlsym(RTLD_NEXT, "MPI_Init_thread");
    return init(argc, argv, wanted, provided);
}

#elif defined(GTL)

int gtl_is_loaded;

#elif defined(NETWORK_FILE_SYSTEM) /* counts what would make NFS wait for its server */

static __thread int count;

int round_trips(void) { return count; }

int fstat(int fd, struct stat *status) { return count++, NEXT(fstat)(fd, status); }
int stat(const char *path, struct stat *status) { return count++, NEXT(stat)(path, status); }
int fsync(int fd) { return count++, NEXT(fsync)(fd); }
int fdatasync(int fd) { return count++, NEXT(fdatasync)(fd); }
int close(int fd) { return count++, NEXT(close)(fd); }

#elif defined(STRICT_STORE) /* as Mountpoint for S3: files are written once, in order */

static bool is_in_store(int fd) {
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/trace/");
}

static int refuse(int error) { return errno = error, -1; }

int rename(const char *from, const char *to) {
    return strstr(from, "/trace/") ? refuse(ENOSYS) : NEXT(rename)(from, to);
}

int ftruncate(int fd, off_t size) {
    return is_in_store(fd) ? refuse(EPERM) : NEXT(ftruncate)(fd, size);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    if (is_in_store(fd) && offset != lseek(fd, 0, SEEK_END))
        return refuse(EINVAL);
    return NEXT(pwrite)(fd, data, size, offset);
}

#elif defined(UPLOADING_STORE) /* as gcsfuse and s3fs: each sync uploads the whole file */

int fdatasync(int fd) { return dprintf(STDERR_FILENO, "uploads a whole file again\n"), 0; }

#elif defined(STREAMS) /* MPICH 5.0.2 fails an assertion when it makes a communicator for these */

int PMPI_Isend(), PMPI_Irecv();

int MPIX_Stream_isend(void *data, int count, int type, int to, int tag, int comm, int own_stream,
                      int its_stream, int *request) {
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPIX_Irecv_enqueue(void *data, int count, int type, int from, int tag, int comm, int *request) {
    return PMPI_Irecv(data, count, type, from, tag, comm, request);
}

#elif defined(USES_STREAMS)

#include <mpi.h>

int main(void) {
    int sent = 7, received = 0;
    MPI_Request requests[2];
    MPI_Init(NULL, NULL);
    MPIX_Irecv_enqueue(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, requests);
    MPIX_Stream_isend(&sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF, 0, 0, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    return MPI_Finalize() + (received != sent);
}

#elif defined(LONE_MPI) /* one of two ranks of an MPICH, which never meets the other */

int PMPI_Get_library_version(char *version, int *length) {
    return *length = sprintf(version, "MPICH stand-in"), 0;
}

int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Finalize(void) { return 0; }
int MPI_Abort(int comm, int code) { return 0; } /* as MPICH 5, which leaves it to the launcher */
int PMPI_Comm_size(int comm, int *size) { return *size = 2, 0; }
int PMPI_Comm_rank(int comm, int *rank) { return *rank = atoi(getenv("STAND_IN_RANK")), 0; }

#define FAILS(name)                                                                                \
    int PMPI_##name(void) { return 1; }
FAILS(Cartdim_get) FAILS(Comm_get_attr) FAILS(Comm_group) FAILS(Comm_remote_group)
FAILS(Comm_remote_size) FAILS(Comm_test_inter) FAILS(Dist_graph_neighbors_count) FAILS(Error_class)
FAILS(Error_string) FAILS(Graph_neighbors_count) FAILS(Group_free) FAILS(Group_size)
FAILS(Group_translate_ranks) FAILS(Test_cancelled) FAILS(Topo_test) FAILS(Type_free)
FAILS(Type_get_contents) FAILS(Type_get_envelope) FAILS(Type_get_name) FAILS(Type_size_x)
FAILS(Type_get_extent_x) FAILS(Type_get_true_extent_x) FAILS(Initialized)

#elif defined(USES_LONE_MPI)

int MPI_Init(int *argc, char ***argv), MPI_Finalize(void);
int main(void) { return MPI_Init(NULL, NULL) + MPI_Finalize(); }

#elif defined(OUTLIVES_ABORT)

int MPI_Init(int *argc, char ***argv), MPI_Abort(int comm, int code), MPI_Finalize(void);
int main(void) { return MPI_Init(NULL, NULL) + MPI_Abort(0x44000000, 9) + MPI_Finalize(); }

#elif defined(UNKNOWN_MPI) /* like the serial stubs that numerical libraries bring */

int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Barrier(int comm) { return comm + 1; }

#elif defined(USES_UNKNOWN_MPI)

int MPI_Init(int *argc, char ***argv), MPI_Barrier(int comm);
int main(void) { return MPI_Init(NULL, NULL) + MPI_Barrier(2) + MPI_Barrier(3); }

#endif
