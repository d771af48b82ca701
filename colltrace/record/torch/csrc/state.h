// What the native kernels remember. The interface is `Kernels` in session.py, and the traits are
// those of tickets.py.
#pragma once

#include "digest.h"
#include "writer.h"

#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>
#include <pybind11/stl.h>

#include <deque>

namespace torch::jit {
// Its header alone would double the time of the build.
__attribute__((visibility("default"))) pybind11::object toPyObject(c10::IValue);
}  // namespace torch::jit

namespace colltrace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using Arguments = c10::ArrayRef<IValue>;
using Storages = std::vector<uintptr_t>;

constexpr int kShift = 16;
constexpr uint64_t kFromPython = 2, kFunctional = 4, kBorrowed = 8, kBlocking = 16;
constexpr uint64_t kQueued = 64, kAnySource = 256, kBarrier = 1024;
constexpr uint8_t kDone = 3, kObserved = 0, kEnqueued = 2;
constexpr size_t kMaxSites = 4096, kMaxInBin = 4096;
constexpr DispatchKeySet kLaterKeys(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

struct Site {
  uint32_t signature;
  uint64_t counter, traits;
  c10::SmallVector<int64_t, 2> bins;
};

inline std::atomic<uint64_t> threads{0};
struct ThreadState {
  uint64_t serial = ++threads, ticket = 0;
  int64_t scope = 0;
  bool borrowed = false;
  bool in_method = false;  // a patched method is on its way to a kernel
  PyObject* awaited = nullptr;  // the Work of a blocking call, for which torch waits at once
  uint64_t awaited_ticket = 0;
};
inline thread_local ThreadState current;

inline py::str message_of(const std::exception& error) {
  auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = torch_error ? torch_error->what_without_backtrace() : error.what();
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

struct Kernels;
inline std::atomic<Kernels*> live{nullptr};

// Never freed, since another thread may be inside a kernel when a session ends.
struct Kernels {
  explicit Kernels(py::object module) : python(std::move(module)) {}

  py::object python;  // the module whose functions it calls
  py::list pinned;    // the code objects whose addresses are in the digests of `sites`
  SlotWriter* writer = nullptr;
  std::atomic<int64_t> origin{0};
  std::mutex mutex;
  std::unordered_map<uint64_t, Site> sites;
  std::unordered_map<int64_t, std::deque<uint64_t>> bins;

  uint64_t key_of(Digest call) const {
    call.add(current.borrowed ? origin.load() : current.serial);
    return call.value;
  }

  Site find(const std::string& name, Digest call, Arguments arguments, bool in_method) {
    {
      std::lock_guard lock(mutex);
      auto found = sites.find(key_of(call));
      if (found != sites.end()) return found->second;
    }
    py::gil_scoped_acquire gil;
    if (pinned.size() > kMaxSites) forget();
    py::list values;
    for (const IValue& argument : arguments) values.append(torch::jit::toPyObject(argument));
    py::tuple answer = python.attr("describe")(name, values, in_method);
    using Fields = std::tuple<uint32_t, uint64_t, uint64_t, std::vector<int64_t>>;
    auto [signature, counter, traits, its_bins] = answer[0].cast<Fields>();
    current.borrowed = traits & kBorrowed;
    pinned.append(answer[1]);
    std::lock_guard lock(mutex);
    return sites[key_of(call)] = {signature, counter, traits, {its_bins.begin(), its_bins.end()}};
  }

  void forget() {
    {
      std::lock_guard lock(mutex);
      sites.clear();
    }
    pinned = py::list();
  }

  void returned(uint64_t ticket) {
    bool enqueued = (ticket & (kQueued | kBarrier)) == kQueued;
    writer->mark(kDone, ticket >> kShift, 0, 0, enqueued ? kEnqueued : kObserved);
  }

  void deposit(int64_t bin, uint64_t ticket) {
    std::lock_guard lock(mutex);
    auto& held = bins[bin];
    if (held.size() == kMaxInBin) held.pop_front();
    held.push_back(ticket);
  }

  std::deque<uint64_t> drain(int64_t bin) {
    std::lock_guard lock(mutex);
    auto held = bins.extract(bin);
    return held ? std::move(held.mapped()) : std::deque<uint64_t>();
  }

  template <typename... Values>
  void tell(const char* function, const Values&... values) {
    py::gil_scoped_acquire gil;
    python.attr(function)(values...);
  }

  void tell_error(const char* function, uint64_t ticket, const std::exception& error) {
    py::gil_scoped_acquire gil;
    python.attr(function)(ticket, message_of(error));
  }
};

}  // namespace colltrace
