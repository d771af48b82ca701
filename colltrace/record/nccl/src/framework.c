#include "framework.h"

#include "library.h"

NcclLibrary nccl;

/* A program that has NCCL linked in shares its module, so no frame can be told to be NCCL's. */
static bool is_nccl(const char *path) { return *path && path == nccl.path; }

const Framework framework = {
    .name = "nccl", .capture = "plugin", .version_name = "nccl_plugin", .version = nccl.version,
    .more_fields = "\"has_places\":true", .is_binding = is_nccl,
};
