/* As much of CUDA and NVML as NCCL's own library needs to run on a machine with no GPU. Memory is the
 * host's, and a kernel only says that it is done. real_nccl.py leads NCCL's calls here. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define OK(...) { __VA_ARGS__; return 0; }
enum { GPUS = 4, MAX_KEPT = 256, UNSUPPORTED = 3 };
enum { PROGRESS_BYTES = 64 * 64 * 16 }; /* of the counters by which kernels report to the profiler */
enum { THREADS = 1, SHARED_MEMORY = 8, PROCESSORS = 16, MAJOR = 75, MORE_SHARED_MEMORY = 97 };

typedef struct {
    void (*function)(void *);
    void *argument;
} Callback;

typedef struct {
    int count;
    Callback callbacks[MAX_KEPT];
} Graph;

static __thread int device;
static __thread Graph *graph; /* that this thread is capturing */
static Callback destructor;  /* NCCL's, for the last graph. Its communicator cannot end before */
static void *progress[MAX_KEPT];
static _Atomic int progress_count;

/* Has a function of NCCL's copy of the CUDA runtime jump to another. For x86-64. */
void redirect(char *from, void *to) {
    char *page = (char *)((uintptr_t)from & -4096);
    mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(from, "\x49\xbb--------\x41\xff\xe3", 13);
    memcpy(from + 2, &to, 8);
}

int succeed(void) { return 0; }

static int run_kernel(void) {
    for (int at = 0; at < progress_count && !graph; at++)
        memset(progress[at], 0x3f, PROGRESS_BYTES);
    return 0;
}

static int deny_attribute(int *value) OK(*value = 0)
static int give_uuid(char *uuid) OK(memset(uuid, device + 1, 16))
static int give_handle(void **handle) OK(*handle = malloc(1))

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
    *function = succeed;
    if (status)
        *status = 0;
    if (!strncmp(name, "cuLaunchKernel", 14))
        *function = run_kernel;
    if (!strcmp(name, "cuDeviceGetAttribute"))
        *function = deny_attribute;
    if (!strcmp(name, "cuDeviceGetUuid"))
        *function = give_uuid;
    return 0;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status)
    OK(cudaGetDriverEntryPoint(name, function, flags, status))

int cudaDriverGetVersion(int *version) OK(*version = 13040)
int cudaRuntimeGetVersion(int *version) OK(*version = 13040)
int cudaGetDeviceCount(int *count) OK(*count = GPUS)
int cudaGetDevice(int *index) OK(*index = device)
int cudaSetDevice(int index) OK(device = index)
int cudaDeviceGetPCIBusId(char *id, int room, int index) OK(sprintf(id, "0000:f%d:00.0", index))
int cudaDeviceGetByPCIBusId(int *index, const char *id) OK(*index = strchr(id, ':')[2] - '0')
int cudaDeviceCanAccessPeer(int *can) OK(*can = 0)
int cudaGetDeviceProperties(char *properties) OK(memset(properties, 0, 1000))
int cudaFuncGetAttributes(char *attributes) OK(memset(attributes, 0, 64))
int cudaDeviceGetAttribute(int *value, int attribute) {
    static const int VALUES[256] = {[THREADS] = 1024, [SHARED_MEMORY] = 48 << 10, [MAJOR] = 8,
                                    [PROCESSORS] = 108, [MORE_SHARED_MEMORY] = 227 << 10};
    OK(*value = VALUES[attribute])
}

int cudaMalloc(void **at, size_t size)
    OK(*at = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
int cudaMallocFromPoolAsync(void **at, size_t size) { return cudaMalloc(at, size); }
int cudaHostAlloc(void **at, size_t size)
    OK(cudaMalloc(at, size); if (size == PROGRESS_BYTES) progress[progress_count++] = *at)
int cudaHostGetDevicePointer(void **at, void *host) OK(*at = host)
int cudaMemcpyAsync(void *to, const void *from, size_t size) OK(memmove(to, from, size))
int cudaMemcpy(void *to, const void *from, size_t size) OK(memmove(to, from, size))
int cudaStreamCreateWithFlags(void **stream) { return give_handle(stream); }
int cudaEventCreateWithFlags(void **event) { return give_handle(event); }
int cudaStreamSynchronize(void) { return 0; }

int cudaStreamBeginCapture(void) OK(graph = calloc(1, sizeof *graph))
int cudaStreamEndCapture(void *stream, Graph **captured) OK(*captured = graph; graph = NULL)
int cudaStreamIsCapturing(void *stream, int *status) OK(*status = !!graph)
int cudaStreamGetCaptureInfo(void *stream, int *status, uint64_t *id, Graph **captured) {
    if (id)
        *id = (uintptr_t)graph;
    if (captured)
        *captured = graph;
    return cudaStreamIsCapturing(stream, status);
}
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    if (!graph)
        OK(function(argument))
    OK(graph->callbacks[graph->count++] = (Callback){function, argument})
}
int cudaUserObjectCreate(void **object, void *argument, void (*function)(void *))
    OK(destructor = (Callback){function, argument})
void destroy_graph(void) { destructor.function(destructor.argument); }

static void *replay(void *argument) {
    Graph *replayed = argument;
    for (int at = 0; at < replayed->count; at++)
        replayed->callbacks[at].function(replayed->callbacks[at].argument);
    OK(run_kernel())
}
int cudaGraphLaunch(Graph *replayed) {
    pthread_t drivers;
    OK(pthread_create(&drivers, NULL, replay, replayed); pthread_join(drivers, NULL))
}

/* A device's handle is its index plus one. */
int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(void) { return "not supported"; }
int nvmlDeviceGetCount_v2(int *count) OK(*count = GPUS)
int nvmlDeviceGetHandleByIndex(int index, long *handle) OK(*handle = index + 1)
int nvmlDeviceGetHandleByPciBusId(const char *id, long *handle) OK(*handle = strchr(id, ':')[2] - '0' + 1)
int nvmlDeviceGetIndex(long handle, int *index) OK(*index = handle - 1)
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) OK(*major = 8; *minor = 0)
int nvmlDeviceGetP2PStatus(long one, long other, int kind, int *status) OK(*status = UNSUPPORTED)
int nvmlDeviceGetNvLinkCapability(void) { return UNSUPPORTED; }
int nvmlDeviceGetNvLinkState(void) { return UNSUPPORTED; }
int nvmlDeviceGetFieldValues(void) { return UNSUPPORTED; }
int nvmlDeviceGetPciInfo_v3(long handle, char *info) {
    memset(info, 0, 68);
    cudaDeviceGetPCIBusId(info, 16, handle - 1);
    return cudaDeviceGetPCIBusId(info + 36, 32, handle - 1);
}
int nvmlDeviceGetCurrPcieLinkGeneration(long handle, int *generation) OK(*generation = 4)
int nvmlDeviceGetCurrPcieLinkWidth(long handle, int *width) OK(*width = 16)
