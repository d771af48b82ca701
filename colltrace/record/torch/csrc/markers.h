// The markers of device/markers.py, for threads that do not hold the GIL.
#pragma once

#include "flags.h"
#include "writer.h"

#include <ATen/core/ivalue.h>
#include <c10/core/DeviceGuard.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <vector>

namespace colltrace {

// The GPU runtime's functions, in the order of native.py's list. Each returns 0 for success.
struct Runtime {
  int (*create_event)(void** event, unsigned flags);
  int (*record_event)(void* event, void* stream);
  int (*is_capturing)(void* stream, int* status);
  int (*clear_error)();
  int (*current_stream)(int device, void** stream);
};

struct Marker {
  int point;
  uint64_t call_id, counter;
  void* event;
  c10::intrusive_ptr<c10::ivalue::Future> future;
  uint64_t left_ns;
};

class Markers {
 public:
  std::atomic<int> timing{0};

  // Without addresses, no call may have kUsesEvents.
  explicit Markers(const std::vector<uintptr_t>& addresses) {
    if (addresses.size() * sizeof(uintptr_t) == sizeof runtime_) {
      std::memcpy(&runtime_, addresses.data(), sizeof runtime_);
    }
  }

  uint64_t before_call(uint64_t call_id, uint64_t counter, bool may_time = true) {
    if (waiting_ >= kMaxMarkers) return call_id;
    uint64_t followed = call_id | kFollowed, now = now_ns();
    void* event = nullptr;
    if (call_id & kUsesEvents) {
      if (may_time && is_timed(call_id >> kIndexShift)) followed |= kTimed;
      event = record_event(followed);
      if (!event) return call_id;
    }
    add({kBeforeCall, followed, counter, event, {}, now});
    return followed;
  }

  void launched(uint64_t call_id, c10d::Work* work) {
    if (!work && call_id & kSynchronous) return leave(kAfterCall, call_id);
    Marker marker{kLaunched, call_id, 0, nullptr, {}, 0};
    if (work && call_id & kUsesFuture) marker.future = future_of(*work);
    add(std::move(marker));
  }

  void leave(int point, uint64_t call_id) {
    uint64_t now = now_ns();
    bool has_event = call_id & kUsesEvents && point != kWithdrawn;
    add({point, call_id, 0, has_event ? record_event(call_id) : nullptr, {}, now});
  }

  std::vector<Marker> take() {
    std::lock_guard lock(mutex_);
    waiting_ = 0;
    return std::exchange(left_, {});
  }

  void recycle(uint64_t call_id, uintptr_t event) {
    std::lock_guard lock(mutex_);
    free_[call_id & kPoolBits].push_back(reinterpret_cast<void*>(event));
  }

 private:
  static constexpr uint64_t kPoolBits = kDeviceMask << kDeviceShift | kTimed;
  static constexpr unsigned kDisableTiming = 2;

  static c10::intrusive_ptr<c10::ivalue::Future> future_of(c10d::Work& work) {
    try {
      return work.getFutureResult();
    } catch (const std::exception&) {
      return {};
    }
  }

  bool is_timed(uint64_t index) const {
    if (timing != kTimeByIndex) return timing == kTimeAll;
    return index < kFirstCalls || index % kCallPeriod < kCallWindow;
  }

  void add(Marker marker) {
    std::lock_guard lock(mutex_);
    left_.push_back(std::move(marker));
    waiting_ = left_.size();
  }

  // An event at the end of this thread's stream on the call's device, or null if none can be.
  void* record_event(uint64_t call_id) {
    auto device = static_cast<c10::DeviceIndex>(call_id >> kDeviceShift & kDeviceMask);
    try {
      c10::DeviceGuard on_device(c10::Device(c10::DeviceType::CUDA, device));
      void* stream = nullptr;
      int capturing = 0;
      if (runtime_.current_stream(device, &stream)) return nullptr;
      if (failed(runtime_.is_capturing(stream, &capturing)) || capturing) return nullptr;
      void* event = free_event(call_id);
      if (!event || failed(runtime_.record_event(event, stream))) return nullptr;
      return event;
    } catch (const c10::Error&) {
      return nullptr;  // the job is about to meet the same error
    }
  }

  // An event from the pool, or a new one, or null if there are too many.
  void* free_event(uint64_t call_id) {
    void* event = nullptr;
    {
      std::lock_guard lock(mutex_);
      auto& pool = free_[call_id & kPoolBits];
      if (!pool.empty()) {
        event = pool.back();
        pool.pop_back();
        return event;
      }
      if (events_ >= kMaxEvents) return nullptr;
      events_++;
    }
    unsigned flags = call_id & kTimed ? 0 : kDisableTiming;
    return failed(runtime_.create_event(&event, flags)) ? nullptr : event;
  }

  // Clears an error, so that torch does not take it for its next kernel's.
  bool failed(int status) {
    if (status) runtime_.clear_error();
    return status;
  }

  Runtime runtime_{};
  std::mutex mutex_;
  std::vector<Marker> left_;
  std::atomic<size_t> waiting_{0};
  std::unordered_map<uint64_t, std::vector<void*>> free_;
  size_t events_ = 0;
};

}  // namespace colltrace
