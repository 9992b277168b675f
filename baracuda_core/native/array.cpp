#include "array.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <type_traits>

#include "operand.h"
#include "release.h"

using namespace nb::literals;

namespace bc {

namespace {

nb::handle tensor_class;

nb::tuple to_tuple(const int64_t* values, int count) {
  nb::object tuple = checked(PyTuple_New(count));
  for (int i = 0; i < count; ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(values[i])).release().ptr());
  return nb::borrow<nb::tuple>(tuple);
}

template <class Managed>
nb::object to_capsule(const Array& array, Stream lent) {
  constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  struct Export {
    Managed managed;
    Array array;
    Stream lent;
  };
  auto* owned = new Export{{}, array, lent};
  Layout& layout = owned->array.layout;
  Managed& managed = owned->managed;
  managed.dl_tensor = {
      layout.data, layout.device, layout.rank, layout.dtype, layout.shape, layout.strides, 0};
  managed.manager_ctx = owned;
  managed.deleter = [](Managed* self) {
    auto end = [ended = static_cast<Export*>(self->manager_ctx)] {
      if (ended->lent && !ended->array.storage->take_back(ended->lent)) return false;
      delete ended;
      return true;
    };
    if (!end()) postpone(end);
  };
  if constexpr (kVersioned) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = array.readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  }
  // A consumer renames the capsule when it takes over the duty to delete.
  return checked(PyCapsule_New(&managed, kName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kName)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    unused->deleter(unused);
  }));
}

// Makes `stream` wait for the work, ours and its lender's, that a read or a write must follow.
// False if it does not apply: on the host, or to a stream that is being captured.
bool wait_for(const Array& array, intptr_t handle, bool write) {
  if (array.layout.device.device_type != kDLCUDA) return false;
  int ordinal = array.layout.device.device_id;
  const Target& target = cuda_target(ordinal);
  ContextScope context(&target);
  Stream stream = to_stream(handle);
  if (target.capturing(stream)) return false;
  array.storage->acquire(stream, write);
  const Producer* lender = array.storage->lender();
  Stream theirs = lender ? lender->current_stream(ordinal) : nullptr;
  if (theirs && !target.capturing(theirs)) follow(target, stream, theirs);
  return true;
}

// `stream` is the consumer's, or -1 if it orders its own work. `keeper` keeps it alive.
nb::object export_array(const Array& array, intptr_t stream, bool versioned, nb::object keeper) {
  Stream lent = nullptr;
  // The consumer may write, unless it is told not to.
  if (stream != -1 && wait_for(array, stream, !array.readonly))
    lent = array.storage->lend(to_stream(stream), keeper);
  return versioned ? to_capsule<DLManagedTensorVersioned>(array, lent)
                   : to_capsule<DLManagedTensor>(array, lent);
}

// The memory is ready only once `stream` gets here.
void note_birth(const Array& array, Stream stream) {
  if (array.layout.device.device_type != kDLCUDA) return;
  const Target& target = cuda_target(array.layout.device.device_id);
  ContextScope context(&target);
  if (!target.capturing(stream)) array.storage->note_use(Mark::record(target, stream), true);
}

nb::object import_array(nb::handle object) {
  Operand operand(object);
  operand.refuse_if_traced();
  Stream stream = thread_stream ? thread_stream : kLegacyStream;
  operand.read(stream);
  Array array = operand.as_array();
  if (!operand.array) {
    Stream theirs = operand.lender_stream();
    note_birth(array, theirs ? theirs : stream);
  }
  return std::move(array).wrap();
}

nb::object view(const Array& base, nb::handle shape, nb::handle strides, int dtype_code,
                int64_t byte_offset) {
  Array array{make_layout(shape, strides, dtype_code, -1), base.storage, base.readonly};
  array.layout.device = base.layout.device;
  array.layout.data = base.layout.data + byte_offset;
  return std::move(array).wrap();
}

}  // namespace

Array Array::allocate(const Layout& layout, Stream stream) {
  Array array{layout, std::make_shared<Storage>(layout.device, layout.extent().second, stream)};
  array.layout.data = array.storage->data();
  return array;
}

nb::object Array::wrap() && {
  nb::object tensor = nb::inst_alloc(tensor_class);
  new (nb::inst_ptr<Array>(tensor)) Array(std::move(*this));
  nb::inst_mark_ready(tensor);
  return tensor;
}

Layout make_layout(nb::handle shape, nb::handle strides, int dtype_code, int ordinal) {
  auto sizes = nb::cast<std::vector<int64_t>>(shape);
  auto steps = nb::cast<std::vector<int64_t>>(strides);
  if (sizes.size() != steps.size()) throw value_error("shape and strides differ in length");
  DLDevice device = ordinal < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, ordinal};
  DLDataType dtype{static_cast<uint8_t>(dtype_code >> 8), static_cast<uint8_t>(dtype_code), 1};
  Layout layout;
  layout.assign(
      {nullptr, device, static_cast<int>(sizes.size()), dtype, sizes.data(), steps.data()}, false);
  return layout;
}

nb::tuple describe(const Layout& layout) {
  int ordinal = layout.device.device_type == kDLCUDA ? layout.device.device_id : -1;
  return nb::make_tuple(to_tuple(layout.shape, layout.rank), to_tuple(layout.strides, layout.rank),
                        layout.dtype_code(), ordinal, layout.alignment());
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def_prop_ro("shape", [](const Array& a) { return to_tuple(a.layout.shape, a.layout.rank); })
      .def_prop_ro("strides",
                   [](const Array& a) { return to_tuple(a.layout.strides, a.layout.rank); })
      .def_prop_ro("data_ptr",
                   [](const Array& a) { return reinterpret_cast<uintptr_t>(a.layout.data); })
      .def_ro("readonly", &Array::readonly)
      .def("_describe", [](const Array& a) { return describe(a.layout); })
      .def("_order_before", wait_for)
      .def("_export", export_array, "stream"_a, "versioned"_a, "keeper"_a.none())
      .def("_tell_of_write", [](const Array& a) { a.storage->tell_of_write(); })
      .def("_view", view);

  module.def("set_tensor_class", [](nb::object type) { tensor_class = type.release(); });
  module.def("import_array", import_array, "object"_a.none());
  module.def("empty", [](nb::handle shape, nb::handle strides, int dtype_code, int ordinal) {
    Stream stream = thread_stream ? thread_stream : kLegacyStream;
    Array array = Array::allocate(make_layout(shape, strides, dtype_code, ordinal), stream);
    note_birth(array, stream);
    return std::move(array).wrap();
  });
  module.def("swap_stream", [](uintptr_t stream) {
    return reinterpret_cast<uintptr_t>(
        std::exchange(thread_stream, reinterpret_cast<Stream>(stream)));
  });
}

}  // namespace bc
