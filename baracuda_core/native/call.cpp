#include "call.h"

#include <algorithm>
#include <bit>

namespace bc {
namespace {

enum Tag : int64_t { kNone, kBool, kInt, kUnsigned, kFloat, kComplex, kSequence, kTensor, kObject };

bool is_number(PyObject* value) {
  return PyLong_Check(value) || PyFloat_CheckExact(value) || PyComplex_CheckExact(value);
}

bool is_numpy_scalar(nb::handle value) {
  static nb::handle generic = nb::object(nb::module_::import_("numpy").attr("generic")).release();
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(generic.ptr()));
}

bool is_past_int64(PyObject* number) {
  int overflow = 0;
  if (PyLong_Check(number)) PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow;
}

}  // namespace

Call::Call(int64_t function, std::span<PyObject* const> arguments) : arguments(arguments) {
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
  } else if (is_number(object) && !(keying == Keying::kStatic && is_past_int64(object))) {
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
  Number number = Number::from(value);
  bool past_int64 = number.integer < 0 && number.real > 0;
  words_.push_back(PyBool_Check(object)    ? kBool
                   : PyLong_Check(object)  ? (past_int64 ? kUnsigned : kInt)
                   : PyFloat_Check(object) ? kFloat
                                           : kComplex);
  if (keying == Keying::kRuntime) {
    numbers.push_back(number);
    number_objects.push_back(nb::borrow(value));
  } else if (PyLong_Check(object)) {
    words_.push_back(number.integer);
  } else {
    words_.insert(words_.end(),
                  {std::bit_cast<int64_t>(number.real), std::bit_cast<int64_t>(number.imaginary)});
  }
}

// One sweep over the extents in the order of their addresses.
void Call::find_overlaps(size_t first_out, const std::vector<bool>& mutates) {
  struct Extent {
    char *low, *high;
    size_t tensor;
  };
  std::pmr::vector<Extent> extents(&memory_);
  extents.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Layout& t = tensors[i].layout;
    if (auto [low, high] = t.extent(); t.elements)
      extents.push_back({t.data + low, t.data + high, i});
  }
  std::ranges::sort(extents, {}, &Extent::low);
  for (auto first = extents.begin(), last = first; first != extents.end(); first = last) {
    char *base = first->low, *end = first->high;
    for (++last; last != extents.end() && last->low < end; ++last) end = std::max(end, last->high);
    if (last - first == 1) continue;
    std::span group(first, last);
    std::ranges::sort(group, {}, &Extent::tensor);
    const Layout& leader = tensors[group[0].tensor].layout;
    bool same = true, mutated = false;
    int outs = 0;
    for (const Extent& member : group) {
      same &= leader.same_elements(tensors[member.tensor].layout);
      mutated |= !mutates.empty() && mutates[parameters[member.tensor]];
      outs += member.tensor >= first_out;
    }
    for (const Extent& member : outs || mutated ? group : group.first(0))
      members_.push_back({int64_t(member.tensor), int64_t(group[0].tensor), same && outs == 1,
                          mutated || outs > 1 ? tensors[member.tensor].layout.data - base : -1});
  }
  // The key must not depend on where the groups lie.
  std::ranges::sort(members_, {}, [](const Member& m) { return std::pair(m.group, m.tensor); });
}

nb::object Call::key(size_t first_out, const std::vector<bool>& mutates) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Layout& t = tensors[i].layout;
    int64_t device = t.device.device_type == kDLCUDA ? t.device.device_id + int64_t{1} : 0;
    words_.push_back(device << 32 | t.dtype_code() << 16 | t.rank << 8 | t.alignment() << 2 |
                     tensors[i].wanted << 1 | tensors[i].readonly);
    words_.insert(words_.end(), t.shape, t.shape + t.rank);
    words_.insert(words_.end(), t.strides, t.strides + t.rank);
  }
  // Overlap decides whether a kernel may work in place, and whether the call is refused.
  if (first_out < tensors.size() || !mutates.empty()) find_overlaps(first_out, mutates);
  for (const Member& m : members_)
    words_.insert(words_.end(), {m.tensor, m.group, m.uniform, m.offset});
  nb::object bytes = nb::bytes(words_.data(), words_.size() * sizeof(int64_t));
  if (objects_.empty()) return bytes;
  nb::object key = checked(PyTuple_New(objects_.size() + 1));
  PyTuple_SET_ITEM(key.ptr(), 0, bytes.release().ptr());
  for (size_t i = 0; i < objects_.size(); ++i)
    PyTuple_SET_ITEM(key.ptr(), i + 1, objects_[i].inc_ref().ptr());
  return key;
}

nb::list Call::descriptions(size_t first_out) const {
  std::vector<nb::object> same(tensors.size(), nb::tuple()), places(tensors.size(), nb::none());
  nb::list inputs;  // of the group so far, where they come before its out=
  for (const Member& m : members_) {
    if (m.tensor == m.group) inputs = nb::list();
    if (m.offset >= 0) places[m.tensor] = nb::make_tuple(m.group, m.offset);
    if (size_t(m.tensor) < first_out)
      inputs.append(m.tensor);
    else
      same[m.tensor] = m.uniform ? nb::object(inputs) : nb::none();
  }
  nb::list result;
  for (size_t i = 0; i < tensors.size(); ++i)
    result.append(nb::make_tuple(describe(tensors[i].layout), tensors[i].readonly, same[i],
                                 places[i], tensors[i].wanted));
  return result;
}

}  // namespace bc
