// A 64-bit digest of a call, and of the Python stack that makes it.
#pragma once

#include <Python.h>

#include <cstdint>

#if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030E0000 && !defined(Py_GIL_DISABLED)
#define COLLTRACE_INTERPRETER_FRAMES
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#else
#include <frameobject.h>
#endif

namespace colltrace {

struct Digest {
  uint64_t value = 0x243F6A8885A308D3;

  void add(uint64_t word) {
    auto product = static_cast<unsigned __int128>(value ^ word) * 0x9E3779B97F4A7C15;
    value = static_cast<uint64_t>(product) + static_cast<uint64_t>(product >> 64) + 1;
  }

  void add(const void* address) { add(reinterpret_cast<uintptr_t>(address)); }
};

#ifdef COLLTRACE_INTERPRETER_FRAMES
// Needs no GIL: a thread's frames stand still while it runs C++. An instruction's address names
// both its code object and its place there.
inline void add_stack(Digest& digest) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return;
#if PY_VERSION_HEX >= 0x030D0000
  for (auto* frame = thread->current_frame; frame; frame = frame->previous) {
    digest.add(frame->instr_ptr);
  }
#else
  for (auto* frame = thread->cframe->current_frame; frame; frame = frame->previous) {
    digest.add(frame->prev_instr);
  }
#endif
}
#elif PY_VERSION_HEX < 0x030B0000
inline void add_stack(Digest& digest) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  for (auto* frame = thread ? thread->frame : nullptr; frame; frame = frame->f_back) {
    digest.add(frame->f_code);
    digest.add(frame->f_lasti);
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
    Py_DECREF(code);
    Py_SETREF(frame, PyFrame_GetBack(frame));
  }
  PyGILState_Release(gil);
}
#endif

}  // namespace colltrace
