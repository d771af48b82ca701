#include "framework.h"

#include <string.h>

#include "abi.h"
#include "modules.h"

static const char *const MPI_PLUGINS[] = {"mca_", "libmca_", NULL};
static const char *const BINDINGS[] = {
    "libmpifort", "libmpichfort", "libmpi_mpifh", "libmpi_usempi", "libmpi_cxx", "libmpicxx", NULL,
};

static bool is_binding(const char *path) { return starts_with_any(base_name(path), BINDINGS); }

static Origin classify(word address) {
    const char *path = module_name(address);
    if (abi_is_in_library(address) || path == module_name((word)classify) ||
        starts_with_any(base_name(path), MPI_PLUGINS))
        return FROM_MPI;
    if (strstr(path, "/mpi4py/"))
        return FROM_MPI4PY;
    return is_binding(path) ? FROM_BINDING : FROM_PROGRAM;
}

const Framework framework = {
    .name = "mpi", .capture = "pmpi", .version_name = "mpi", .version = abi.version,
    .finalized = &finalized, .is_binding = is_binding, .classify = classify,
};
