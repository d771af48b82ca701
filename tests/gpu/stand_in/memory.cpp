// The driver's virtual memory, on which torch's symmetric memory is built. A handle is a file.
#include <sys/mman.h>
#include <unistd.h>
#include <cstdint>
#include <map>
#include <string>
#include "streams.h"

using Handle = unsigned long long;

namespace {
std::mutex lock;
auto& mapped = *new std::map<const void*, size_t>;

int granularity(size_t* size, const void*, int) { return *size = 1 << 16, 0; }
int create(Handle* handle, size_t size, const void*, unsigned long long) {
  return ftruncate(*handle = memfd_create("device", MFD_CLOEXEC), size);
}
int reserve(void** at, size_t size, size_t, void*, unsigned long long) {
  return (*at = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED;
}
int map(void* at, size_t size, size_t offset, Handle handle, unsigned long long) {
  std::lock_guard held(lock);
  mapped[at] = size;
  return mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, handle, offset) == MAP_FAILED;
}
int share(int* file, Handle handle, int, unsigned long long) { return (*file = dup(handle)) < 0; }
int take(Handle* handle, intptr_t file, int) { return *handle = dup(file), 0; }
int attribute(int* value, int, int) { return *value = 0; }
}  // namespace

void* memory_function(const char* name) {
  static const std::map<std::string, void*> functions = {
      {"cuMemGetAllocationGranularity", (void*)granularity},
      {"cuMemCreate", (void*)create},
      {"cuMemAddressReserve", (void*)reserve},
      {"cuMemMap", (void*)map},
      {"cuMemExportToShareableHandle", (void*)share},
      {"cuMemImportFromShareableHandle", (void*)take},
      {"cuDeviceGetAttribute", (void*)attribute},
  };
  auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

bool is_symmetric(const void* at) {
  std::lock_guard held(lock);
  for (auto [start, size] : mapped)
    if (start <= at && at < (const char*)start + size) return true;
  return false;
}

// For jobs: a kernel that waits until so many ranks have come to it, by a counter that they share.
extern "C" void fake_barrier(void* stream, std::atomic<int>* arrivals, int ranks) {
  stream_of(stream).push([=] {
    for (int round = (*arrivals)++ / ranks; *arrivals / ranks == round;) usleep(500);
  });
}

// torch asks NVML for these, and there is none.
namespace c10::cuda {
bool get_fabric_access(int8_t) { return false; }
int get_fabric_clique_id(int8_t) { return -1; }
}  // namespace c10::cuda
