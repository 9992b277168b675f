#include "operand.h"

#include <unordered_map>

namespace bc {
namespace {

const DLPackExchangeAPI* find_exchange_api(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api && api->dltensor_from_py_object_no_sync ? api : nullptr;
}

Producer producer_of(nb::handle type) {
  static auto& known = *new std::unordered_map<PyObject*, Producer>;
  if (auto found = known.find(type.ptr()); found != known.end()) return found->second;
  auto derives = [&](nb::handle base) { return PyObject_IsSubclass(type.ptr(), base.ptr()) == 1; };
  Producer producer{find_exchange_api(type), derives(nb::type<Array>()),
                    nb::hasattr(type, "is_conj") && nb::hasattr(type, "is_neg"),
                    derives(nb::module_::import_("numpy").attr("ndarray")),
                    std::string_view(nb::str(type.attr("__module__")).c_str()).starts_with("jax")};
  // The reference stops another type from taking this address.
  return known[type.inc_ref().ptr()] = producer;
}

nb::object call_method(nb::handle object, PyObject* name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name));
}

nb::object request_capsule(nb::handle object, Stream stream) {
  static PyObject *dlpack = interned("__dlpack__"), *device = interned("__dlpack_device__");
  static PyObject* keywords = PyTuple_Pack(2, interned("stream"), interned("max_version"));
  static PyObject* version = Py_BuildValue("(ii)", DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);

  nb::object argument = nb::int_(stream ? reinterpret_cast<intptr_t>(stream) : -1);
  if (stream) {
    if (!nb::hasattr(object, dlpack) || !nb::hasattr(object, device))
      throw type_error(std::string("must be a tensor with __dlpack__, not ") +
                       Py_TYPE(object.ptr())->tp_name + "; wrap plain data with bc.asarray");
    // Host producers refuse any stream but None.
    long type = PyLong_AsLong(nb::int_(call_method(object, device)[0]).ptr());
    if (PyErr_Occurred()) throw nb::python_error();
    if (type != kDLCUDA && type != kDLCUDAManaged) argument = nb::none();
  }
  PyObject* arguments[] = {object.ptr(), argument.ptr(), version};
  PyObject* capsule = PyObject_VectorcallMethod(dlpack, arguments, 1, keywords);
  if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return checked(capsule);
  PyErr_Clear();  // a producer from before max_version
  return object.attr(dlpack)(nb::arg("stream") = argument);
}

// Takes over a capsule's tensor. The deleter runs once, when `owner` dies.
template <class Managed>
Managed* consume(nb::handle capsule, const char* name, const char* used, nb::object& owner) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used);
  owner = nb::capsule(managed, [](void* pointer) noexcept {
    nb::error_scope pending;
    auto* managed = static_cast<Managed*>(pointer);
    if (managed->deleter) managed->deleter(managed);
  });
  return managed;
}

}  // namespace

Operand::Operand(nb::handle object) : object(object), producer(producer_of(object.type())) {}

void Operand::read(Stream stream) {
  try {
    if (producer.ours) {
      owner = nb::borrow(object);
    } else if (producer.exchange) {
      return read_exchanged();
    } else if (PyCapsule_CheckExact(object.ptr())) {
      return read_capsule(nb::borrow(object));
    } else {
      try {
        return read_capsule(request_capsule(object, stream));
      } catch (nb::python_error& error) {
        if (!producer.is_ndarray || !error.matches(PyExc_BufferError)) throw;
        owner = nb::module_::import_("baracuda_core.tensor").attr("from_ml_dtypes")(object);
      }
    }
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    std::string reason = nb::str(error.value()).c_str();
    throw type_error("cannot be read through DLPack: " + reason.substr(0, reason.find('\n')));
  }
  if (!nb::inst_ready(owner)) throw type_error("is an uninitialised Tensor; use bc.asarray");
  array = nb::inst_ptr<Array>(owner);
  layout = array->layout;
  readonly = array->readonly;
}

void Operand::read_exchanged() {
  static PyObject *is_conj = interned("is_conj"), *is_neg = interned("is_neg");
  auto read_owner = [&] {
    DLTensor tensor;
    if (producer.exchange->dltensor_from_py_object_no_sync(owner.ptr(), &tensor))
      throw nb::python_error();
    layout.assign(tensor);
  };
  owner = nb::borrow(object);
  read_owner();
  if (!producer.has_lazy_bits) return;
  // PyTorch exports the data under a lazy conjugation or negation as if there were none.
  bool lazy = (layout.dtype.code == kDLComplex && call_method(object, is_conj).is(Py_True)) ||
              call_method(object, is_neg).is(Py_True);
  if (!lazy) return;
  owner = object.attr("resolve_conj")().attr("resolve_neg")();
  readonly = true;
  read_owner();
}

void Operand::read_capsule(nb::object capsule) {
  readonly = producer.immutable;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    auto* managed = consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned",
                                                      "used_dltensor_versioned", owner);
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      throw value_error("uses DLPack " + std::to_string(managed->version.major) +
                        ", and only major version 1 can be read");
    // A write to a copy would be lost.
    readonly |= managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED);
    layout.assign(managed->dl_tensor);
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
    layout.assign(consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor", owner)->dl_tensor);
  } else {
    throw type_error("gave no unused DLPack capsule; a capsule can be consumed only once");
  }
}

Stream Operand::producer_stream() const {
  if (!producer.exchange || layout.device.device_type != kDLCUDA) return nullptr;
  void* stream = nullptr;
  if (producer.exchange->current_work_stream(kDLCUDA, layout.device.device_id, &stream))
    throw nb::python_error();
  return to_stream(reinterpret_cast<uintptr_t>(stream));
}

}  // namespace bc
