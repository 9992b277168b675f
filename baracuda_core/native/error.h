// Failures that cross into Python as the classes of baracuda_core.base.errors.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string>

namespace nb = nanobind;

namespace bc {

struct Error : std::runtime_error {
  const char* python_class;
  Error(const char* python_class, const std::string& message)
      : std::runtime_error(message), python_class(python_class) {}

  Error within(const std::string& context) const { return {python_class, context + ": " + what()}; }

  void raise() const {
    PyErr_SetString(nb::module_::import_("baracuda_core.base.errors").attr(python_class).ptr(),
                    what());
  }
};

inline Error type_error(const std::string& message) { return {"ArgumentTypeError", message}; }
inline Error value_error(const std::string& message) { return {"ArgumentValueError", message}; }
inline Error memory_error(const std::string& message) { return {"OutOfMemoryError", message}; }
inline Error backend_error(const std::string& message) { return {"BackendError", message}; }

// Takes the new reference that a C API call returned, or throws its exception.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// Drops a reference from any thread. Once the interpreter is going down it is left to the OS.
inline void release_anywhere(PyObject* object) {
  if (!object || !Py_IsInitialized() || !nb::is_alive()) return;
  nb::gil_scoped_acquire gil;
  nb::error_scope pending;
  Py_DECREF(object);
}

}  // namespace bc
