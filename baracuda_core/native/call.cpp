#include "call.h"

#include <bit>

namespace bc {
namespace {

enum Tag : int64_t { kNone, kBool, kInt, kFloat, kComplex, kSequence, kTensor, kObject };

bool is_number(PyObject* value) {
  return PyLong_Check(value) || PyFloat_CheckExact(value) || PyComplex_CheckExact(value);
}

bool is_numpy_scalar(nb::handle value) {
  static nb::handle generic = nb::object(nb::module_::import_("numpy").attr("generic")).release();
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(generic.ptr()));
}

}  // namespace

Call::Call(int64_t function) {
  tensors.reserve(8);
  parameters.reserve(8);
  addresses.reserve(16);
  words_.reserve(96);
  words_.push_back(function);
}

void Call::add(nb::handle value, Keying keying, int parameter) {
  PyObject* object = value.ptr();
  if (object == Py_None) {
    words_.push_back(kNone);
  } else if (is_number(object)) {
    add_number(value, keying);
  } else if (PyTuple_Check(object) || PyList_Check(object)) {
    if (Py_EnterRecursiveCall(" in a nested argument")) throw nb::python_error();
    struct Leave {
      ~Leave() { Py_LeaveRecursiveCall(); }
    } leave;
    words_.insert(words_.end(), {kSequence, PySequence_Fast_GET_SIZE(object)});
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i)
      add(PySequence_Fast_GET_ITEM(object, i), keying, parameter);
  } else if (is_numpy_scalar(value)) {
    nb::object plain = value.attr("item")();
    if (!is_number(plain.ptr())) throw type_error("is a NumPy scalar that holds no number");
    add_number(plain, keying);
  } else if (keying == Keying::kStatic || (keying == Keying::kMixed && PyUnicode_Check(object))) {
    if (PyObject_Hash(object) == -1) {
      PyErr_Clear();
      throw type_error(std::string("cannot be a ") + Py_TYPE(object)->tp_name);
    }
    words_.insert(words_.end(), {kObject, reinterpret_cast<int64_t>(Py_TYPE(object))});
    objects_.push_back(value);
  } else {
    words_.push_back(kTensor);
    tensors.emplace_back(value);
    parameters.push_back(parameter);
  }
}

void Call::add_number(nb::handle value, Keying keying) {
  PyObject* object = value.ptr();
  words_.push_back(PyBool_Check(object)    ? kBool
                   : PyLong_Check(object)  ? kInt
                   : PyFloat_Check(object) ? kFloat
                                           : kComplex);
  Number number = Number::from(value);
  if (keying == Keying::kRuntime)
    numbers.push_back(number);
  else if (PyLong_Check(object))
    words_.insert(words_.end(), {number.integer, number.real < 0});
  else
    words_.insert(words_.end(),
                  {std::bit_cast<int64_t>(number.real), std::bit_cast<int64_t>(number.imaginary)});
}

int64_t Call::alias(size_t out, size_t first_out) const {
  if (out < first_out) return kDisjoint;
  int64_t found = kDisjoint;
  for (size_t i = tensors.size(); i--;) {
    if (i == out || !tensors[out].layout.overlaps(tensors[i].layout)) continue;
    if (i >= first_out || !tensors[out].layout.same_elements(tensors[i].layout)) return kPartial;
    found = i;
  }
  return found;
}

nb::object Call::key(size_t first_out) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Layout& t = tensors[i].layout;
    int64_t device = t.device.device_type == kDLCUDA ? t.device.device_id + int64_t{1} : 0;
    words_.push_back(device << 32 | t.dtype_code() << 16 | t.rank << 8 | t.alignment() << 1 |
                     tensors[i].readonly);
    words_.insert(words_.end(), t.shape, t.shape + t.rank);
    words_.insert(words_.end(), t.strides, t.strides + t.rank);
    if (i < first_out) continue;
    // Which inputs coincide with this one decides whether a kernel may work in place.
    words_.push_back(alias(i, first_out));
    for (size_t j = 0; j < first_out; ++j) words_.push_back(t.same_elements(tensors[j].layout));
  }
  nb::object bytes = nb::bytes(words_.data(), words_.size() * sizeof(int64_t));
  if (objects_.empty()) return bytes;
  nb::object key = checked(PyTuple_New(objects_.size() + 1));
  PyTuple_SET_ITEM(key.ptr(), 0, bytes.release().ptr());
  for (size_t i = 0; i < objects_.size(); ++i)
    PyTuple_SET_ITEM(key.ptr(), i + 1, objects_[i].inc_ref().ptr());
  return key;
}

nb::list Call::descriptions(size_t first_out) const {
  nb::list result;
  for (size_t i = 0; i < tensors.size(); ++i) {
    nb::object aliases = nb::none();  // None: overlaps in part
    if (alias(i, first_out) != kPartial) {
      nb::list same;
      for (size_t j = 0; i >= first_out && j < first_out; ++j)
        if (tensors[i].layout.elements && tensors[i].layout.same_elements(tensors[j].layout))
          same.append(j);
      aliases = same;
    }
    result.append(nb::make_tuple(describe(tensors[i].layout), tensors[i].readonly, aliases));
  }
  return result;
}

}  // namespace bc
