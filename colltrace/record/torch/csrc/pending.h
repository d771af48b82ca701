// The asynchronous calls that nobody has waited for yet, by their Work or by their outputs.
#pragma once

#include "brief_lock.h"
#include "flags.h"

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>
#include <pybind11/pybind11.h>

#include <mutex>
#include <vector>

namespace colltrace {

namespace py = pybind11;

// Going through a table takes as long as it has ever been large.
template <typename Table>
void shrink(Table& table) {
  constexpr size_t kSpareBuckets = 64;
  if (table.bucket_count() > 8 * table.size() + kSpareBuckets) table.shrink_to_fit();
}

// The Works that Python holds and has done nothing with but wait. Anything else moves one to a
// `Handle` of work.py. The GIL guards them.
class Handles {
 public:
  struct Handle {
    py::weakref work;
    uint64_t call_id = 0;
    bool is_owed = false;  // a wait, by the user
  };

  void add(PyObject* work, uint64_t call_id, bool is_owed) {
    py::weakref reference{py::handle(work)};
    if (handles_.size() < kFew || handles_.size() >= sweep_at_) sweep();
    Handle& handle = handles_[work];
    note_lost(handle);  // an earlier Work may have had this address
    handle = {std::move(reference), call_id, is_owed};
  }

  // Valid until Python next runs.
  Handle* find(PyObject* work) {
    auto found = handles_.find(work);
    return found != handles_.end() && is_alive(found->second) ? &found->second : nullptr;
  }

  void remove(PyObject* work) { handles_.erase(work); }

  // Forgets the handles whose Work has died.
  void sweep() {
    if (handles_.empty()) return;
    for (auto place = handles_.begin(); place != handles_.end();) {
      if (is_alive(place->second)) {
        ++place;
        continue;
      }
      note_lost(place->second);
      place = handles_.erase(place);
    }
    sweep_at_ = 2 * handles_.size();
    shrink(handles_);
  }

  // The ids of the forgotten calls that were owed a wait, since the last time.
  std::vector<uint64_t> take_dropped() { return std::exchange(dropped_, {}); }

 private:
  static constexpr size_t kFew = 8;  // more are swept only when they have doubled

  static bool is_alive(const Handle& handle) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject* work = nullptr;
    bool found = PyWeakref_GetRef(handle.work.ptr(), &work) == 1;
    Py_XDECREF(work);
    return found;
#else
    return PyWeakref_GET_OBJECT(handle.work.ptr()) != Py_None;
#endif
  }

  void note_lost(const Handle& handle) {
    if (handle.is_owed) dropped_.push_back(handle.call_id);
  }

  ska::flat_hash_map<PyObject*, Handle> handles_;
  std::vector<uint64_t> dropped_;
  size_t sweep_at_ = 0;
};

// The calls that C++ will have waited for when a scope or a backward pass ends.
class Awaited {
 public:
  using CallIds = c10::SmallVector<uint64_t, 64>;

  void add(int64_t awaiter, uint64_t call_id) {
    std::lock_guard lock(mutex_);
    // Nobody may ever take a side stream's calls, so room is made seldom.
    if (calls_.size() == kMaxAwaited) calls_.erase(calls_.begin(), calls_.begin() + kMaxAwaited / 4);
    calls_.push_back({awaiter, call_id});
  }

  // The ids that were added for an awaiter since the last time.
  CallIds take(int64_t awaiter) {
    std::lock_guard lock(mutex_);
    CallIds taken;
    size_t kept = 0;
    for (const Call& call : calls_) {
      if (call.awaiter == awaiter) {
        taken.push_back(call.id);
      } else {
        calls_[kept++] = call;
      }
    }
    calls_.resize(kept);
    return taken;
  }

 private:
  static constexpr size_t kMaxAwaited = 4096;

  struct Call {
    int64_t awaiter;
    uint64_t id;
  };

  BriefLock mutex_;
  std::vector<Call> calls_;
};

using Storages = c10::SmallVector<uintptr_t, 4>;

// The functional collectives, by the storages that they fill, as in functional.py.
class Outputs {
 public:
  void add(uint64_t call_id, c10::ArrayRef<uintptr_t> storages) {
    std::lock_guard lock(mutex_);
    if (calls_.size() > kMaxUnawaited) calls_.clear();
    for (uintptr_t storage : storages) calls_[storage] = {call_id, storages.size() > 1};
  }

  // The id of the call that fills a storage, once; else 0.
  uint64_t take(uintptr_t storage) {
    std::lock_guard lock(mutex_);
    auto found = calls_.find(storage);
    if (found == calls_.end()) return 0;
    Call call = found->second;
    calls_.erase(found);
    if (call.is_coalesced) remove(call.id);  // its tensors share its one completion
    return call.id;
  }

 private:
  struct Call {
    uint64_t id;
    bool is_coalesced;
  };

  void remove(uint64_t call_id) {
    for (auto place = calls_.begin(); place != calls_.end();) {
      if (place->second.id != call_id) {
        ++place;
        continue;
      }
      place = calls_.erase(place);
    }
    shrink(calls_);
  }

  BriefLock mutex_;
  ska::flat_hash_map<uintptr_t, Call> calls_;
};

}  // namespace colltrace
