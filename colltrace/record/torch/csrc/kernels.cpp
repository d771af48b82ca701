// The native kernels. They recognise a call that they have seen and write its record; Python
// describes a new one.
#include "methods.h"
#include "quick.h"
#include "state.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/library.h>

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

namespace colltrace {
namespace {

const void* unboxed(const IValue& value) {
  return value.toObjectRef().getSlot(0).internalToPointer();
}

// Adds an argument's sizes to one digest, and all else about it to the other.
void add_value(Digest& form, Digest& sizes, const IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return;
    form.add(tensor.dim() << 8 | static_cast<int64_t>(tensor.scalar_type()));
    for (int64_t size : tensor.sizes()) sizes.add(size);
  } else if (value.isList()) {
    Arguments items = value.toListRef();
    form.add(items.size());
    for (const IValue& item : items) {
      add_value(item.isInt() ? sizes : form, sizes, item);  // a list of numbers is splits
    }
  } else if (value.isInt()) {
    form.add(value.toInt());
  } else if (value.isBool()) {
    form.add(uint64_t{value.toBool()});
  }
}

// Adds the device and the stream of a call's first tensor. False if this argument has none.
bool add_stream(Digest& digest, const IValue& value) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) {
      if (add_stream(digest, item)) return true;
    }
  }
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  c10::Device device = value.toTensor().device();
  digest.add(device.index());
  if (device.is_cuda()) digest.add(c10::impl::getDeviceGuardImpl(device.type())->getStream(device).id());
  return true;
}

// The Work that an operator has returned, as its last result, or null.
c10d::Work* work_in(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  if (op.schema().returns().empty() || !stack.back().isObject()) return nullptr;
  return static_cast<c10d::Work*>(stack.back().toObjectRef().getSlot(0).toCapsule().get());
}

// The parameter whose gradient this thread is accumulating tells one DDP model from another.
const void* accumulated_parameter() {
  using torch::autograd::AccumulateGrad;
  auto held = torch::autograd::get_current_node();
  torch::autograd::Node* node = held.get();
  if (!node || typeid(*node) != typeid(AccumulateGrad)) return nullptr;
  return static_cast<AccumulateGrad*>(node)->variable.unsafeGetTensorImpl();
}

void add_storages(Storages& storages, const IValue& value) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) add_storages(storages, item);
  } else if (value.isTensor() && value.toTensor().has_storage()) {
    auto* storage = value.toTensor().storage().unsafeGetStorageImpl();
    storages.push_back(reinterpret_cast<uintptr_t>(storage));
  }
}

Kernels* recording(DispatchKeySet keys) {
  return keys.has(DispatchKey::Meta) ? nullptr : live.load(std::memory_order_acquire);
}

// Does the recorder's work. An error stops the recording, unless a signal handler raised it.
template <typename Action>
void guarded(Kernels& kernels, Action action) {
  try {
    action();
  } catch (const py::error_already_set&) {
    throw;
  } catch (const std::exception& error) {
    kernels.give_up(error);
  }
}

// An operator's name, the positions of its group and of its reduce op or -1, and its two sides.
using SideFields = std::tuple<int, int, bool>;
using OperatorFields = std::tuple<std::string, int, int, SideFields, SideFields>;

Side side_of(const SideFields& fields) {
  auto [tensors_at, splits_at, per_member] = fields;
  return {tensors_at, splits_at, per_member};
}

class Collective : public c10::OperatorKernel {
 public:
  explicit Collective(const OperatorFields& fields)
      : name_(std::get<0>(fields)),
        group_at_(std::get<1>(fields)),
        reduce_op_at_(std::get<2>(fields)),
        in_(side_of(std::get<3>(fields))),
        out_(side_of(std::get<4>(fields))) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
    Kernels* kernels = recording(keys);
    Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    Site site{};
    uint64_t call_id = kernels ? issue(*kernels, keys, arguments, site) : 0;
    if (!call_id) return op.redispatchBoxed(keys & kLaterKeys, stack);
    Storages outputs;
    if (call_id & kFunctional) add_storages(outputs, arguments[0]);
    try {
      op.redispatchBoxed(keys & kLaterKeys, stack);
    } catch (const std::exception& error) {
      kernels->tell_error("call_failed", call_id, error);
      throw;
    }
    if ((call_id & (kFollowed | kCoalesced)) == kFollowed) {
      kernels->markers.launched(call_id, work_in(op, *stack));
    }
    if (site.awaiter) kernels->awaited.add(site.awaiter, call_id);
    if (!outputs.empty()) kernels->outputs.add(call_id, outputs);
  }

 private:
  uint64_t issue(Kernels& kernels, DispatchKeySet keys, Arguments arguments, Site& site) const {
    try {
      bool in_method = std::exchange(current.in_method, false);
      std::optional<Sizes> sizes;
      site = site_of(kernels, keys, arguments, in_method, sizes);
      if (!site.signature) return 0;
      if (site.flags & kInHandler) kernels.tell("note_handling");
      uint32_t described = site.signature;
      if (site.has_subject) site.signature = kernels.with_subject(site.signature);
      c10::ArrayRef<uint64_t> numbers;
      if (sizes) numbers = sizes->numbers;
      uint64_t index = kernels.writer->issue(site.signature, site.counter, numbers);
      uint64_t call_id = index << kIndexShift | site.flags;
      if (call_id & kChecked) call_id = kernels.check_input(call_id, described, arguments[in_.tensors_at]);
      if (call_id & (kUsesEvents | kUsesFuture)) {
        call_id = kernels.markers.before_call(call_id, site.counter);
      }
      if (call_id & kFromPython) current.issued = call_id;
      return call_id;
    } catch (const py::error_already_set&) {
      throw;  // from a signal handler of the job's, before the call was written
    } catch (const std::exception& error) {
      kernels.give_up(error);
      return 0;
    }
  }

  // A call's site. If that has a shared signature, `sizes` is set.
  Site site_of(
      Kernels& kernels, DispatchKeySet keys, Arguments arguments, bool in_method,
      std::optional<Sizes>& sizes) const {
    Digest call;
    Digest form = form_of(keys, arguments, call);
    call.add(form.value);
    if (auto site = kernels.find(call)) return *site;
    return site_of_new_sizes(kernels, call, form, arguments, in_method, sizes);
  }

  [[gnu::noinline]] Site site_of_new_sizes(
      Kernels& kernels, Digest call, Digest form, Arguments arguments, bool in_method,
      std::optional<Sizes>& sizes) const {
    sizes.emplace(arguments, in_, out_);
    form.add(sizes->in_splits);
    form.add(sizes->out_splits);
    if (kernels.admit_shape(form) || sizes->numbers.empty() || !sizes->fit_slots()) {
      sizes.reset();
      return kernels.learn(name_, call, arguments, in_method, false);
    }
    if (auto site = kernels.find(form)) return *site;
    return kernels.learn(name_, form, arguments, in_method, true);
  }

  // All that tells one site from another, but for what goes into `sizes`.
  Digest form_of(DispatchKeySet keys, Arguments arguments, Digest& sizes) const {
    Digest digest;
    digest.add(this);
    digest.add(keys.raw_repr());
    digest.add(current.scope);
    digest.add(unboxed(arguments[group_at_]));
    if (reduce_op_at_ >= 0) {
      digest.add(static_cast<const c10d::ReduceOp*>(unboxed(arguments[reduce_op_at_]))->op_);
    }
    for (const IValue& argument : arguments) add_value(digest, sizes, argument);
    if (keys.has(DispatchKey::CUDA)) {
      for (const IValue& argument : arguments) {
        if (add_stream(digest, argument)) break;
      }
    }
    digest.add(accumulated_parameter());
    add_stack(digest);
    return digest;
  }

  std::string name_;
  int group_at_, reduce_op_at_;
  Side in_, out_;
};

void wait_tensor(const c10::OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
  Kernels* kernels = recording(keys);
  Storages storages;
  uint64_t call_id = 0;
  if (kernels) add_storages(storages, stack->back());
  if (!storages.empty()) call_id = kernels->outputs.take(storages[0]);
  if (!call_id) return op.redispatchBoxed(keys & kLaterKeys, stack);
  guarded(*kernels, [&] { kernels->begin_wait(call_id); });
  try {
    op.redispatchBoxed(keys & kLaterKeys, stack);
  } catch (const std::exception& error) {
    kernels->tell_error("tensor_wait_raised", call_id, error);
    throw;
  }
  guarded(*kernels, [&] { kernels->waited(call_id); });
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// Python kernels that are there stay beneath these, since a thread may be about to leave one.
void register_kernels(const std::vector<OperatorFields>& operators) {
  Silence silence;  // torch warns of that
  c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  auto library = [](const char* name) {
    return new torch::Library(
        torch::Library::IMPL, name, DispatchKey::BackendSelect, __FILE__, __LINE__);
  };
  auto* c10d = library("c10d");
  for (const OperatorFields& fields : operators) {
    auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Collective>(fields));
    c10d->impl(std::get<0>(fields).c_str(), std::move(kernel));
  }
  library("_c10d_functional")
      ->impl("wait_tensor", torch::CppFunction::makeFromBoxedFunction<&wait_tensor>());
}

// The markers that were left, as the tuples of device/markers.py.
py::list take_markers(Markers& markers) {
  py::list tuples;
  for (Marker& marker : markers.take()) {
    py::object future = py::none();
    if (marker.future) future = torch::jit::toPyObject(marker.future);
    auto event = reinterpret_cast<uintptr_t>(marker.event);
    tuples.append(
        py::make_tuple(marker.point, marker.call_id, marker.counter, event, future, marker.left_ns));
  }
  return tuples;
}

// A Work's call id and whether it is owed a wait, once; else None.
py::object take_handle(Kernels& kernels, py::handle work) {
  Handles::Handle* handle = kernels.handles.find(work.ptr());
  if (!handle) return py::none();
  std::pair fields(handle->call_id, handle->is_owed);
  kernels.handles.remove(work.ptr());
  return py::cast(fields);
}

uint64_t mark(SlotWriter& writer, const Numbers& numbers) {
  auto [kind, call, value, ref, detail] = numbers;
  writer.mark(kind, call, value, ref, detail);
  return 0;
}

uint64_t end_awaited(Kernels& kernels, const Numbers& numbers) {
  kernels.end_awaited(numbers[0]);
  return 0;
}

uint64_t set_scope(Kernels&, const Numbers& numbers) { return current.scope = numbers[0]; }

uint64_t set_origin(Kernels& kernels, const Numbers& numbers) { return kernels.origin = numbers[0]; }

uint64_t stack_key(Kernels&, const Numbers&) {
  Digest digest;
  add_stack(digest);
  return digest.value;
}

template <typename T>
using Immortal = py::class_<T, std::unique_ptr<T, py::nodelete>>;

}  // namespace

PYBIND11_MODULE(colltrace_native, module) {
  using namespace py::literals;
  module.def("register_kernels", register_kernels);
  module.def("add_layer_variable", [](py::handle code, py::handle name, int slot) {
    add_layer_variable(code.ptr(), name.ptr(), slot);
  });
  module.def("issuing", [](py::object original) { return patch(issuing, original, py::none()); });
  module.def("waiting", [](py::object original, py::object rest) {
    return patch(waiting, original, rest);
  });

  Immortal<SlotWriter>(module, "SlotWriter", py::module_local())
      .def_property_readonly("last_call_ns", [](SlotWriter& writer) { return writer.last_call_ns.load(); })
      .def("attach", &SlotWriter::attach)
      .def("detach", &SlotWriter::detach)
      .def("write", &SlotWriter::write)
      .def(
          "issue",
          [](SlotWriter& self, uint32_t signature, uint64_t counter, std::vector<uint64_t> numbers) {
            return self.issue(signature, counter, numbers);
          },
          "signature"_a, "counter"_a, "numbers"_a = py::tuple())
      .def("resume", &SlotWriter::resume)
      .def("give_back", &SlotWriter::give_back);
  define_quick<SlotWriter, mark>("mark");

  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  Immortal<Markers>(module, "Markers", py::module_local())
      .def_property(
          "timing",
          [](Markers& self) { return self.timing.load(); },
          [](Markers& self, int timing) { self.timing = timing; })
      .def("before_call", &Markers::before_call, WithoutGil())
      .def("launched", &Markers::launched, WithoutGil())
      .def("leave", &Markers::leave, WithoutGil())
      .def("take", take_markers)
      .def("recycle", &Markers::recycle);

  Immortal<Kernels>(module, "Kernels", py::module_local())
      .def(py::init<py::object, const std::vector<uintptr_t>&>())
      .def_property_readonly(
          "markers", [](Kernels& self) { return &self.markers; }, py::return_value_policy::reference)
      .def(
          "writer",
          [](Kernels& self, py::object make_room, py::object /*lock*/) {
            return self.writer = new SlotWriter(std::move(make_room));
          },
          py::return_value_policy::reference)
      .def("start", [](Kernels& self) { live = &self; })
      .def("stop", [](Kernels&) { live = nullptr; })
      .def("forget", &Kernels::forget)
      .def(
          "add_awaited",
          [](Kernels& self, int64_t awaiter, uint64_t call_id) { self.awaited.add(awaiter, call_id); })
      .def(
          "take_awaited",
          [](Kernels& self, int64_t awaiter) {
            Awaited::CallIds taken = self.awaited.take(awaiter);
            return std::vector<uint64_t>(taken.begin(), taken.end());
          })
      .def("take_handle", take_handle)
      .def(
          "release_lost_handles",
          [](Kernels& self) {
            self.handles.sweep();
            self.write_dropped();
          })
      .def(
          "add_outputs",
          [](Kernels& self, uint64_t call_id, std::vector<uintptr_t> storages) {
            self.outputs.add(call_id, storages);
          })
      .def_static("take_issued", [] { return std::exchange(current.issued, 0); });
  define_quick<Kernels, end_awaited>("end_awaited");
  define_quick<Kernels, set_scope>("set_scope");
  define_quick<Kernels, set_origin>("set_origin");
  define_quick<Kernels, stack_key, 0>("stack_key");
}

}  // namespace colltrace
