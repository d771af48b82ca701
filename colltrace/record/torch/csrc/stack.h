// The digest of the Python stack that makes a call.
#pragma once

#include "digest.h"

#include <Python.h>

#include <atomic>

#if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030E0000 && !defined(Py_GIL_DISABLED)
#define COLLTRACE_INTERPRETER_FRAMES
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#else
#include <frameobject.h>
#endif

namespace colltrace {

// A variable that counts as part of the stack, since it tells FSDP's layers apart: see fsdp.py.
struct LayerVariable {
  PyObject *code, *name;
  int slot;
  const LayerVariable* next;
};

// The list only grows, so that it can be read without a lock.
inline std::atomic<const LayerVariable*> layer_variables{nullptr};

inline const LayerVariable* layer_variable_of(const void* code) {
  auto* variable = layer_variables.load(std::memory_order_acquire);
  while (variable && variable->code != code) variable = variable->next;
  return variable;
}

inline void add_layer_variable(PyObject* code, PyObject* name, int slot) {
  if (layer_variable_of(code)) return;
  layer_variables = new LayerVariable{Py_NewRef(code), Py_NewRef(name), slot, layer_variables};
}

inline void add_layer(Digest& digest, const void* code, PyObject* const* slots) {
  const LayerVariable* variable = layer_variable_of(code);
  if (!variable) return;
  PyObject* value = slots[variable->slot];
  digest.add(value && PyCell_Check(value) ? reinterpret_cast<PyCellObject*>(value)->ob_ref : value);
}

#ifdef COLLTRACE_INTERPRETER_FRAMES
// Needs no GIL: a thread's frames stand still while it runs C++. An instruction's address names
// both its code object and its place there.
inline void add_stack(Digest& digest) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return;
#if PY_VERSION_HEX >= 0x030D0000
  for (auto* frame = thread->current_frame; frame; frame = frame->previous) {
    digest.add(frame->instr_ptr);
    add_layer(digest, frame->f_executable, frame->localsplus);
  }
#else
  for (auto* frame = thread->cframe->current_frame; frame; frame = frame->previous) {
    digest.add(frame->prev_instr);
    add_layer(digest, frame->f_code, frame->localsplus);
  }
#endif
}
#elif PY_VERSION_HEX < 0x030B0000
inline void add_stack(Digest& digest) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  for (auto* frame = thread ? thread->frame : nullptr; frame; frame = frame->f_back) {
    digest.add(frame->f_code);
    digest.add(frame->f_lasti);
    add_layer(digest, frame->f_code, frame->f_localsplus);
  }
}
#else
// A Python whose frames we do not know: the public interface, which needs the GIL.
inline void add_stack(Digest& digest) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get());
  while (frame) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    digest.add(code);
    digest.add(PyFrame_GetLasti(frame));
    if (const LayerVariable* variable = layer_variable_of(code)) {
      PyObject* value = PyFrame_GetVar(frame, variable->name);
      if (!value) PyErr_Clear();
      digest.add(value);
      Py_XDECREF(value);
    }
    Py_DECREF(code);
    Py_SETREF(frame, PyFrame_GetBack(frame));
  }
  PyGILState_Release(gil);
}
#endif

}  // namespace colltrace
