// Methods that Python calls in every step. A step's work has emptied the caches by then, and
// pybind11's own way of calling takes several times as long as any of them.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <system_error>

namespace colltrace {

namespace py = pybind11;

using Numbers = std::array<uint64_t, 5>;  // the arguments; those that are left out are 0

template <typename T, uint64_t (*function)(T&, const Numbers&), size_t kRead>
PyObject* call_quickly(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  Numbers numbers{};
  for (size_t at = 0; at < std::min<size_t>(count, kRead); at++) {
    numbers[at] = PyLong_AsUnsignedLongLongMask(args[at]);
    if (numbers[at] == UINT64_MAX && PyErr_Occurred()) return nullptr;
  }
  T* object = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder().value_ptr<T>();
  try {
    return PyLong_FromUnsignedLongLong(function(*object, numbers));
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::system_error& error) {
    PyErr_SetString(PyExc_OSError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// Gives the class of a T a method that takes whole numbers, and returns one. It reads at most
// `kRead` arguments.
template <typename T, uint64_t (*function)(T&, const Numbers&), size_t kRead = Numbers().size()>
void define_quick(const char* name) {
  py::object type = py::type::of<T>();
  auto method = reinterpret_cast<PyCFunction>(&call_quickly<T, function, kRead>);
  auto* definition = new PyMethodDef{name, method, METH_FASTCALL};
  auto* descriptor = PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), definition);
  type.attr(name) = py::reinterpret_steal<py::object>(descriptor);
}

}  // namespace colltrace
