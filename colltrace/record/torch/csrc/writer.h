// The SlotWriter of writer.py, for threads that do not hold the GIL. Python still owns the files.
#pragma once

#include "../../slot.h"
#include "flags.h"

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>
#include <fcntl.h>
#include <pybind11/pybind11.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <string_view>
#include <system_error>
#include <unordered_map>

namespace colltrace {

namespace py = pybind11;

static_assert(sizeof(Slot) == kSlotSize && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

inline uint64_t now_ns() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

class SlotWriter {
 public:
  std::atomic<uint64_t> last_call_ns{0};

  explicit SlotWriter(py::object make_room) : make_room_(std::move(make_room)) {}

  void attach(int fd, int64_t start, int64_t end, bool mapped) {
    std::lock_guard lock(mutex_);
    if (mapped) {
      base_ = start - start % sysconf(_SC_PAGESIZE);
      void* map = mmap(nullptr, end - base_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, base_);
      if (map == MAP_FAILED) throw std::system_error(errno, std::generic_category());
      map_ = static_cast<char*>(map);
    }
    mark_ = fcntl(fd, F_GETSIG);
    fd_ = fd, position_ = start, end_ = end;
  }

  int64_t detach() {
    std::lock_guard lock(mutex_);
    if (map_) munmap(map_, end_ - base_);
    map_ = nullptr;
    return end_ = position_;
  }

  void write(std::string_view slots) {
    if (auto lock = room_for(slots.size())) put(slots.data(), slots.size());
  }

  void mark(uint8_t kind, uint64_t call, uint64_t value, uint32_t ref, uint8_t detail) {
    if (auto lock = room_for(sizeof(Slot))) put(event_slot(kind, now_ns(), call, value, ref, detail));
  }

  uint64_t issue(uint32_t signature, uint64_t counter, c10::ArrayRef<uint64_t> numbers) {
    size_t size_slots = (numbers.size() + kSizesPerSlot - 1) / kSizesPerSlot;
    auto lock = room_for((size_slots + 1) * sizeof(Slot));
    if (!lock) return 0;
    uint64_t call = calls_++, taken = 0, now = now_ns();
    if (counter) {
      Counter& state = counters_[counter];
      taken = ++state.taken, state.latest = call;
    }
    last_call_ns.store(now, std::memory_order_relaxed);
    if (size_slots) put_sizes(call, numbers);
    put(event_slot(kCall, now, call, taken, signature, 0));
    return call;
  }

  using Counters = std::unordered_map<uint64_t, std::pair<int64_t, int64_t>>;

  void resume(uint64_t calls, const Counters& counters, uint64_t last_ns) {
    std::lock_guard lock(mutex_);
    calls_ = calls, last_call_ns = last_ns;
    for (const auto& [counter, state] : counters) {
      counters_[counter] = {static_cast<uint64_t>(state.first), static_cast<uint64_t>(state.second)};
    }
  }

  bool give_back(uint64_t call) {
    std::lock_guard lock(mutex_);
    for (auto& [_, state] : counters_) {
      if (state.latest != call) continue;
      state = {state.taken - 1, UINT64_MAX};
      return true;
    }
    return false;
  }

 private:
  struct Counter {
    uint64_t taken, latest;
  };

  // Whether the window's descriptor is still the journal's. The job may have closed it, and opened
  // a file of its own under that number. A mapped window needs no descriptor.
  bool owns_window() const { return map_ || fcntl(fd_, F_GETSIG) == mark_; }

  // Holds no lock if no room can be made. The GIL is never awaited under the mutex.
  std::unique_lock<std::mutex> room_for(int64_t size) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (position_ + size <= end_ && owns_window()) return lock;
      lock.unlock();
      if (!make_room(size)) return {};
    }
  }

  [[gnu::cold, gnu::noinline]] bool make_room(int64_t size) {
    py::gil_scoped_acquire gil;
    return make_room_(size).cast<bool>();
  }

  void put_sizes(uint64_t call, c10::ArrayRef<uint64_t> numbers) {
    c10::SmallVector<Slot, 8> slots;
    for (size_t start = 0; start < numbers.size(); start += kSizesPerSlot) {
      size_t count = std::min(kSizesPerSlot, numbers.size() - start);
      uint64_t own[kSizesPerSlot] = {};
      std::copy_n(numbers.begin() + start, count, own);
      slots.push_back(event_slot(kSizes, own[0], own[1], own[2], call, count));
    }
    put(slots.data(), slots.size() * sizeof(Slot));
  }

  void put(Slot slot) {
    if (!map_) return put(&slot, sizeof slot);
    auto* place = reinterpret_cast<Slot*>(map_ + position_ - base_);
    store_slot(place, slot);
    __builtin_prefetch(place + 2, 1);  // the next cache line, for which unlocking would wait
    position_ += sizeof slot;
  }

  void put(const void* bytes, int64_t size) {
    if (map_) {
      std::memcpy(map_ + position_ - base_, bytes, size);
    } else if (pwrite(fd_, bytes, size, position_) != size) {
      throw std::system_error(errno, std::generic_category());
    }
    position_ += size;
  }

  py::object make_room_;
  std::mutex mutex_;
  char* map_ = nullptr;
  int fd_ = -1;
  int mark_ = 0;  // by which the recorder knows its own descriptors; fstat would flush on NFS
  int64_t base_ = 0, position_ = 0, end_ = 0;
  uint64_t calls_ = 0;
  ska::flat_hash_map<uint64_t, Counter> counters_;
};

}  // namespace colltrace
