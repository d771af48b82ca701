/* As much of NCCL's and CUDA's types as the stand-in's nccl.cpp needs, so that it builds anywhere. */
#pragma once
#include <stddef.h>

#define NCCL_VERSION_CODE 0

typedef struct CUstream_st *cudaStream_t;
typedef struct ncclComm *ncclComm_t;
typedef struct ncclConfig ncclConfig_t;
typedef struct {
    char internal[128];
} ncclUniqueId;
typedef enum { ncclSuccess } ncclResult_t;
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin } ncclRedOp_t;
typedef enum {
    ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64,
    ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16,
} ncclDataType_t;
