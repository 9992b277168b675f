#include "operand.h"

namespace bc {
namespace {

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

Operand::Operand(nb::handle object) : object(object), producer(Producer::of(object.type())) {}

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
        return read_capsule(request_capsule(object, producer.stream ? nullptr : stream));
      } catch (nb::python_error& error) {
        if (!producer.is_ndarray || !error.matches(PyExc_BufferError)) throw;
        owner = nb::module_::import_("baracuda_core.api.tensor").attr("from_ml_dtypes")(object);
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

void Operand::refuse_if_traced() const {
  if (producer.traces && producer.traces().is(Py_True))
    throw Error("UnsupportedError",
                "is under torch.jit.trace or the tracing ONNX exporter, which would make the "
                "result a constant; use torch.export with baracuda_torch");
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

const Producer* Operand::lender() const { return array ? array->storage->lender() : &producer; }

Stream Operand::lender_stream() const {
  return on_gpu() && lender() ? lender()->current_stream(layout.device.device_id) : nullptr;
}

void Operand::tell_of_write() const {
  if (array)
    array->storage->tell_of_write();
  else if (producer.wrote)
    producer.wrote(nb::make_tuple(owner));
}

Array Operand::as_array() const {
  if (array) return *array;
  return {layout, std::make_shared<Storage>(layout.device, owner, producer), readonly};
}

}  // namespace bc
