// The native kernels. They recognise a call that they have seen and write its record; Python
// describes a new one. The interface is `Kernels` in session.py, and the numbers are tickets.py's.
#include "digest.h"
#include "tape.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/library.h>

#include <deque>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace torch::jit {
// Its header alone would double the time of the build.
__attribute__((visibility("default"))) pybind11::object toPyObject(c10::IValue);
}  // namespace torch::jit

namespace colltrace {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using Arguments = c10::ArrayRef<IValue>;
using Storages = std::vector<uintptr_t>;

constexpr int kShift = 16;
constexpr uint64_t kFromPython = 2, kFunctional = 4, kBorrowed = 8;
constexpr size_t kMaxSites = 4096, kMaxInBin = 4096;
constexpr DispatchKeySet kLaterKeys(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

struct Site {
  uint32_t signature;
  uint64_t counter, traits;
  c10::SmallVector<int64_t, 2> bins;
};

std::atomic<uint64_t> threads{0};
thread_local struct {
  uint64_t serial = ++threads, ticket = 0;
  int64_t scope = 0;
  bool borrowed = false;
} current;

const void* unboxed(const IValue& value) {
  return value.toObjectRef().getSlot(0).toCapsule().get();
}

void add_value(Digest& digest, const IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return;
    digest.add(tensor.dim() << 8 | static_cast<int64_t>(tensor.scalar_type()));
    for (int64_t size : tensor.sizes()) digest.add(size);
  } else if (value.isList()) {
    digest.add(value.toListRef().size());
    for (const IValue& item : value.toListRef()) add_value(digest, item);
  } else if (value.isInt()) {
    digest.add(value.toInt());
  } else if (value.isBool()) {
    digest.add(uint64_t{value.toBool()});
  }
}

// The parameter whose gradient this thread is accumulating tells one DDP model from another.
const void* accumulated_parameter() {
  auto node = torch::autograd::get_current_node();
  auto* accumulator = dynamic_cast<torch::autograd::AccumulateGrad*>(node.get());
  return accumulator ? accumulator->variable.unsafeGetTensorImpl() : nullptr;
}

void add_storages(Storages& storages, const IValue& value) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) add_storages(storages, item);
  } else if (value.isTensor() && value.toTensor().has_storage()) {
    auto* storage = value.toTensor().storage().unsafeGetStorageImpl();
    storages.push_back(reinterpret_cast<uintptr_t>(storage));
  }
}

py::str message_of(const std::exception& error) {
  auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = torch_error ? torch_error->what_without_backtrace() : error.what();
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

struct Kernels;
std::atomic<Kernels*> live{nullptr};

// Never freed, since another thread may be inside a kernel when a session ends.
struct Kernels {
  explicit Kernels(py::object module) : python(std::move(module)) {}

  py::object python;  // the module whose functions it calls
  py::list pinned;    // the code objects whose addresses are in the digests of `sites`
  Tape* tape = nullptr;
  std::atomic<int64_t> origin{0};
  std::mutex mutex;
  std::unordered_map<uint64_t, Site> sites;
  std::unordered_map<int64_t, std::deque<uint64_t>> bins;

  uint64_t key_of(Digest call) const {
    call.add(current.borrowed ? origin.load() : current.serial);
    return call.value;
  }

  Site find(const std::string& name, Digest call, Arguments arguments) {
    {
      std::lock_guard lock(mutex);
      auto found = sites.find(key_of(call));
      if (found != sites.end()) return found->second;
    }
    py::gil_scoped_acquire gil;
    if (pinned.size() > kMaxSites) forget();
    py::list values;
    for (const IValue& argument : arguments) values.append(torch::jit::toPyObject(argument));
    py::tuple answer = python.attr("describe")(name, values);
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

Kernels* recording(DispatchKeySet keys) {
  return keys.has(DispatchKey::Meta) ? nullptr : live.load(std::memory_order_acquire);
}

class Collective : public c10::OperatorKernel {
 public:
  Collective(std::string name, int group_at, int reduce_op_at)
      : name_(std::move(name)), group_at_(group_at), reduce_op_at_(reduce_op_at) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
    Kernels* kernels = recording(keys);
    Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    Site site{};
    uint64_t ticket = kernels ? issue(*kernels, keys, arguments, site) : 0;
    if (!ticket) return op.redispatchBoxed(keys & kLaterKeys, stack);
    Storages outputs;
    if (ticket & kFunctional) add_storages(outputs, arguments[0]);
    try {
      op.redispatchBoxed(keys & kLaterKeys, stack);
    } catch (const std::exception& error) {
      kernels->tell_error("report_failure", ticket, error);
      throw;
    }
    for (int64_t bin : site.bins) kernels->deposit(bin, ticket);
    if (!outputs.empty()) kernels->tell("note_storages", ticket, outputs);
  }

 private:
  uint64_t issue(Kernels& kernels, DispatchKeySet keys, Arguments arguments, Site& site) const {
    try {
      site = kernels.find(name_, digest_of(keys, arguments), arguments);
      if (!site.signature) return 0;
      uint64_t ticket = kernels.tape->issue(site.signature, site.counter) << kShift | site.traits;
      if (ticket & kFromPython) current.ticket = ticket;
      return ticket;
    } catch (const std::exception& error) {
      auto* raised = dynamic_cast<const py::error_already_set*>(&error);
      py::gil_scoped_acquire gil;
      if (raised && !raised->matches(PyExc_Exception)) throw;  // KeyboardInterrupt is the job's
      kernels.tell("give_up", py::handle(PyExc_RuntimeError)(message_of(error)));
      return 0;
    }
  }

  Digest digest_of(DispatchKeySet keys, Arguments arguments) const {
    Digest digest;
    digest.add(this);
    digest.add(keys.raw_repr());
    digest.add(current.scope);
    digest.add(unboxed(arguments[group_at_]));
    if (reduce_op_at_ >= 0) {
      digest.add(static_cast<const c10d::ReduceOp*>(unboxed(arguments[reduce_op_at_]))->op_);
    }
    for (const IValue& argument : arguments) add_value(digest, argument);
    digest.add(accumulated_parameter());
    add_stack(digest);
    return digest;
  }

  std::string name_;
  int group_at_, reduce_op_at_;
};

void wait_tensor(const c10::OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
  Kernels* kernels = recording(keys);
  Storages storages;
  uint64_t ticket = 0;
  if (kernels) add_storages(storages, stack->back());
  if (!storages.empty()) {
    py::gil_scoped_acquire gil;
    ticket = kernels->python.attr("begin_wait")(storages[0]).cast<uint64_t>();
  }
  try {
    op.redispatchBoxed(keys & kLaterKeys, stack);
  } catch (const std::exception& error) {
    if (ticket) kernels->tell_error("end_wait", ticket, error);
    throw;
  }
  if (ticket) kernels->tell("end_wait", ticket, nullptr);
}

// Each operator comes with the positions of its group and of its reduce op, or -1.
void register_kernels(const std::vector<std::tuple<std::string, int, int>>& operators) {
  auto library = [](const char* name) {
    return new torch::Library(
        torch::Library::IMPL, name, DispatchKey::BackendSelect, __FILE__, __LINE__);
  };
  auto* c10d = library("c10d");
  for (const auto& [name, group_at, reduce_op_at] : operators) {
    auto kernel = std::make_unique<Collective>(name, group_at, reduce_op_at);
    c10d->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
  library("_c10d_functional")
      ->impl("wait_tensor", torch::CppFunction::makeFromBoxedFunction<&wait_tensor>());
}

template <typename T>
using Immortal = py::class_<T, std::unique_ptr<T, py::nodelete>>;

}  // namespace

PYBIND11_MODULE(colltrace_native, module) {
  using namespace py::literals;
  module.def("register_kernels", register_kernels);

  Immortal<Tape>(module, "Tape", py::module_local())
      .def_property_readonly("last_call_ns", [](Tape& tape) { return tape.last_call_ns.load(); })
      .def("attach", &Tape::attach)
      .def("detach", &Tape::detach)
      .def("write", &Tape::write)
      .def("mark", &Tape::mark, "kind"_a, "call"_a = 0, "value"_a = 0, "ref"_a = 0, "detail"_a = 0)
      .def("issue", &Tape::issue)
      .def("give_back", &Tape::give_back);

  Immortal<Kernels>(module, "Kernels", py::module_local())
      .def(py::init([](py::object python) { return new Kernels(std::move(python)); }))
      .def(
          "tape",
          [](Kernels& self, py::object make_room, py::object /*lock*/) {
            return self.tape = new Tape(std::move(make_room));
          },
          py::return_value_policy::reference)
      .def("start", [](Kernels& self) { live = &self; })
      .def("stop", [](Kernels&) { live = nullptr; })
      .def("forget", &Kernels::forget)
      .def("deposit", &Kernels::deposit)
      .def("drain", &Kernels::drain)
      .def("set_origin", [](Kernels& self, int64_t token) { self.origin = token; })
      .def_static("take", [] { return std::exchange(current.ticket, 0); })
      .def_static("set_scope", [](int64_t token) { current.scope = token; })
      .def_static("stack_key", [] {
        Digest digest;
        add_stack(digest);
        return digest.value;
      });
}

}  // namespace colltrace
