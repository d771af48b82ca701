// What the native kernels remember. The interface is `Kernels` in session.py.
#pragma once

#include "brief_lock.h"
#include "finite.h"
#include "flags.h"
#include "markers.h"
#include "pending.h"
#include "sizes.h"
#include "stack.h"
#include "writer.h"

#include <ATen/core/ivalue.h>
#include <pybind11/stl.h>

#include <optional>

namespace torch::jit {
// Its header alone would double the time of the build.
__attribute__((visibility("default"))) pybind11::object toPyObject(c10::IValue);
}  // namespace torch::jit

namespace colltrace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;

constexpr size_t kMaxSites = 4096;
constexpr DispatchKeySet kLaterKeys(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

struct Site {
  uint32_t signature;
  uint64_t counter, flags;
  int64_t awaiter;
  bool has_subject;
};

inline std::atomic<uint64_t> threads{0};
// All starts as zeros, since a constructor would be asked about at every use.
struct ThreadState {
  uint64_t serial = 0;  // given when it first learns a site
  uint64_t issued = 0;  // the id of the last call from Python, until its patch takes it
  int64_t scope = 0;
  bool on_torch_thread = false;
  bool in_method = false;  // a patched method is on its way to a kernel
  PyObject* blocking_work = nullptr;  // the Work of a blocking call, for which torch waits at once
  uint64_t blocking_call = 0;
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
  Kernels(py::object callbacks, const std::vector<uintptr_t>& runtime)
      : python(std::move(callbacks)), markers(runtime) {}

  py::object python;  // a `Callbacks` of native.py
  Markers markers;
  Handles handles;
  Outputs outputs;
  Awaited awaited;
  py::list pinned;    // the code objects whose addresses are in the digests of `sites` and `stacks`
  SlotWriter* writer = nullptr;
  std::atomic<int64_t> origin{0};
  BriefLock mutex;
  ska::flat_hash_map<uint64_t, Site> sites;
  ska::flat_hash_map<uint64_t, size_t> shapes;    // how many sites each form has had
  ska::flat_hash_map<uint64_t, uint32_t> stacks;  // the refs of those that have waited

  uint64_t key_of(Digest call) const {
    const ThreadState& thread = current;
    call.add(uint64_t{thread.on_torch_thread});
    call.add(thread.on_torch_thread ? origin.load() : thread.serial);
    return call.value;
  }

  std::optional<Site> find(Digest call) {
    std::lock_guard lock(mutex);
    auto found = sites.find(key_of(call));
    if (found == sites.end()) return std::nullopt;
    return found->second;
  }

  // Counts a new site of a form. False if it has had enough, so that its sizes are to be numbers.
  bool admit_shape(Digest form) {
    std::lock_guard lock(mutex);
    if (shapes.size() > kMaxForms) shapes.clear();
    return shapes[form.value]++ < kMaxShapes;
  }

  [[gnu::cold, gnu::noinline]] Site learn(
      const std::string& name, Digest call, Arguments arguments, bool in_method, bool shared) {
    py::gil_scoped_acquire gil;
    if (pinned.size() > kMaxSites) forget();
    py::list values;
    for (const IValue& argument : arguments) values.append(torch::jit::toPyObject(argument));
    py::tuple answer = python.attr("describe")(name, values, in_method, shared);
    using Fields = std::tuple<uint32_t, uint64_t, uint64_t, int64_t, bool>;
    auto [signature, counter, flags, awaiter, has_subject] = answer[0].cast<Fields>();
    current.on_torch_thread = flags & kOnTorchThread;
    if (flags & kCaptured) return {};
    if (!current.serial) current.serial = ++threads;
    pinned.append(answer[1]);
    std::lock_guard lock(mutex);
    return sites[key_of(call)] = {signature, counter, flags, awaiter, has_subject};
  }

  uint32_t with_subject(uint32_t signature) {
    py::gil_scoped_acquire gil;
    return python.attr("with_subject")(signature).cast<uint32_t>();
  }

  [[gnu::noinline]] uint64_t check_input(uint64_t call_id, uint32_t signature, const IValue& input) {
    bool is_finite = is_surely_finite(input);
    py::gil_scoped_acquire gil;
    py::object tensors = torch::jit::toPyObject(input);
    return python.attr("check_input")(call_id, signature, tensors, is_finite).cast<uint64_t>();
  }

  void forget() {
    {
      std::lock_guard lock(mutex);
      sites.clear();
      stacks.clear();
    }
    pinned = py::list();
  }

  void returned(uint64_t call_id) {
    bool enqueued = (call_id & (kQueued | kBarrier)) == kQueued;
    writer->mark(kDone, call_id >> kIndexShift, 0, 0, enqueued ? kEnqueued : kObserved);
    if (call_id & kChecked) tell("check_result", call_id);
  }

  // The ref of this thread's stack.
  uint32_t stack_here() {
    Digest stack;
    add_stack(stack);
    {
      std::lock_guard lock(mutex);
      auto found = stacks.find(stack.value);
      if (found != stacks.end()) return found->second;
    }
    return learn_stack(stack);
  }

  [[gnu::cold, gnu::noinline]] uint32_t learn_stack(Digest stack) {
    py::gil_scoped_acquire gil;
    if (pinned.size() > kMaxSites) forget();
    py::tuple answer = python.attr("describe_stack")();
    auto ref = answer[0].cast<uint32_t>();
    pinned.append(answer[1]);
    std::lock_guard lock(mutex);
    return stacks[stack.value] = ref;
  }

  void begin_wait(uint64_t call_id) {
    writer->mark(kWait, call_id >> kIndexShift, 0, stack_here(), 0);
    if (call_id & kTimed) leave(kBeforeWait, call_id);
  }

  void waited(uint64_t call_id) {
    returned(call_id);
    if (call_id & kFollowed) leave(call_id & kBlocking ? kAfterCall : kAfterWait, call_id);
  }

  // Records that C++ has waited for an awaiter's calls, at some time before now.
  void end_awaited(int64_t awaiter) {
    for (uint64_t call_id : awaited.take(awaiter)) {
      if (call_id & kQueued) {
        waited(call_id);
        continue;
      }
      writer->mark(kDone, call_id >> kIndexShift, 0, 0, kUpperBound);
      if (call_id & kChecked) tell("check_result", call_id);
    }
  }

  void leave(int point, uint64_t call_id) {
    std::optional<py::gil_scoped_release> others_may_run;  // the driver blocks while its queue is full
    if (PyGILState_Check()) others_may_run.emplace();
    markers.leave(point, call_id);
  }

  // Records the handles that were lost before anybody had waited for them.
  void write_dropped() {
    for (uint64_t call_id : handles.take_dropped()) {
      writer->mark(kRelease, call_id >> kIndexShift, 0, 0, kDropped);
    }
  }

  template <typename... Values>
  [[gnu::noinline]] void tell(const char* function, const Values&... values) {
    py::gil_scoped_acquire gil;
    python.attr(function)(values...);
  }

  [[gnu::cold, gnu::noinline]] void give_up(const std::exception& error) {
    py::gil_scoped_acquire gil;
    python.attr("give_up")(message_of(error));
  }

  [[gnu::cold, gnu::noinline]] void tell_error(
      const char* function, uint64_t call_id, const std::exception& error) {
    py::gil_scoped_acquire gil;
    python.attr(function)(call_id, message_of(error));
  }
};

}  // namespace colltrace
