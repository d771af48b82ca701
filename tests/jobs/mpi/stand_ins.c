/* Small libraries that stand in for what a test machine lacks. A macro chooses which. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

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

#elif defined(NETWORK_FILE_SYSTEM)

int fstatfs(int fd, struct statfs *system) {
    int result = ((int (*)(int, struct statfs *))dlsym(RTLD_NEXT, "fstatfs"))(fd, system);
    system->f_type = 0x6969;
    return result;
}

#elif defined(UNKNOWN_MPI) /* like the serial stubs that numerical libraries bring */

int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Barrier(int comm) { return comm + 1; }

#elif defined(USES_UNKNOWN_MPI)

int MPI_Init(int *argc, char ***argv), MPI_Barrier(int comm);
int main(void) { return MPI_Init(NULL, NULL) + MPI_Barrier(2) + MPI_Barrier(3); }

#endif
