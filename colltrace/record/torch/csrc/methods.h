// The common cases of work.py's patches, a call and a wait that succeed, without any Python code.
#pragma once

#include "state.h"

namespace c10d {
// Its header would slow the build.
__attribute__((visibility("default"))) bool allow_inflight_collective_as_graph_input();
}  // namespace c10d

namespace colltrace {

// A patch's `self` is a pair: the original method, and the Python patch for all other cases.
inline PyObject* call(
    PyObject* pair, int which, PyObject* const* args, size_t count, PyObject* names) {
  return PyObject_Vectorcall(PyTuple_GET_ITEM(pair, which), args, count, names);
}

// Does `action`, and lets nothing reach the job but what its own signal handlers raise.
template <typename Action>
PyObject* returning(PyObject* result, Kernels& kernels, Action action) {
  try {
    try {
      action();
    } catch (const std::system_error& error) {
      kernels.give_up(error);
    }
  } catch (py::error_already_set& interrupt) {
    Py_XDECREF(result);
    interrupt.restore();
    return nullptr;
  }
  return result;
}

// Tells Python of the exception that is being raised, and raises it on.
template <typename... Values>
PyObject* raising(Kernels& kernels, const char* function, const Values&... values) {
  py::error_already_set raised;
  // Its traceback tells whether a signal handler raised it. Before 3.12, Python keeps that apart.
  if (raised.trace()) PyException_SetTraceback(raised.value().ptr(), raised.trace().ptr());
  returning(nullptr, kernels, [&] { kernels.tell(function, raised.value(), values...); });
  if (!PyErr_Occurred()) raised.restore();
  return nullptr;
}

// Ties a call that is not a plain blocking one to its Work.
inline void follow(Kernels& kernels, PyObject* work, uint64_t call_id, py::handle group) {
  if (work == Py_None || call_id & (kAnySource | kCoalesced | kGradients)) {
    return kernels.tell("follow", py::handle(work), call_id, group);
  }
  bool is_owed = call_id & kHandle && !c10d::allow_inflight_collective_as_graph_input();
  kernels.handles.add(work, call_id, is_owed);
  kernels.write_dropped();
}

inline PyObject* issuing(PyObject* pair, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  Kernels* kernels = live.load(std::memory_order_acquire);
  if (!kernels || !count) return call(pair, 0, args, count, names);
  ThreadState& thread = current;
  thread.in_method = true;
  PyObject* work = call(pair, 0, args, count, names);
  thread.in_method = false;
  uint64_t call_id = std::exchange(thread.issued, 0);
  py::handle group(args[0]), original(PyTuple_GET_ITEM(pair, 0));
  if (!work) return call_id ? nullptr : raising(*kernels, "method_raised", original, group);
  if (!call_id) return work;
  thread.blocking_work = nullptr;  // if torch never waited for it, this Work may have its address
  bool is_plain = (call_id & (kBlocking | kAnySource)) == kBlocking;
  if (is_plain && work != Py_None) {
    thread.blocking_work = work, thread.blocking_call = call_id;
    return work;
  }
  return returning(work, *kernels, [&] {
    if (is_plain) return kernels->returned(call_id);
    follow(*kernels, work, call_id, group);
  });
}

// The wait for a Work that is not a blocking call's.
inline PyObject* waiting_for_handle(
    Kernels& kernels, PyObject* pair, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  py::handle work(args[0]);
  Handles::Handle* handle = kernels.handles.find(work.ptr());
  if (!handle) return call(pair, 1, args, count, names);
  uint64_t call_id = handle->call_id;
  handle->is_owed = false;
  PyObject* begun = returning(Py_NewRef(Py_None), kernels, [&] { kernels.begin_wait(call_id); });
  if (!begun) return nullptr;
  Py_DECREF(begun);
  PyObject* completed = call(pair, 0, args, count, names);
  if (!completed) return raising(kernels, "handle_wait_raised", work);
  if (completed == Py_False) return completed;
  kernels.handles.remove(work.ptr());
  return returning(completed, kernels, [&] { kernels.waited(call_id); });
}

inline PyObject* waiting(PyObject* pair, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  Kernels* kernels = live.load(std::memory_order_acquire);
  ThreadState& thread = current;
  if (!kernels || !count) return call(pair, 1, args, count, names);
  if (args[0] != thread.blocking_work) return waiting_for_handle(*kernels, pair, args, count, names);
  uint64_t call_id = thread.blocking_call;
  thread.blocking_work = nullptr;
  PyObject* completed = call(pair, 0, args, count, names);
  if (!completed) return raising(*kernels, "wait_raised", call_id);
  return returning(completed, *kernels, [&] { kernels->waited(call_id); });
}

using Patch = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

inline py::object patch(Patch function, py::object original, py::object rest) {
  auto* name = new std::string(py::str(original.attr("__name__")));
  auto* definition = new PyMethodDef{
      name->c_str(), reinterpret_cast<PyCFunction>(function), METH_FASTCALL | METH_KEYWORDS};
  auto pair = py::make_tuple(original, rest);
  auto bound = py::reinterpret_steal<py::object>(PyCFunction_New(definition, pair.ptr()));
  return py::reinterpret_steal<py::object>(PyInstanceMethod_New(bound.ptr()));
}

}  // namespace colltrace
