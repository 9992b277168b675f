// The native half of bc.Tensor: a layout over shared storage, and its DLPack export.
#pragma once

#include "layout.h"
#include "storage.h"

namespace bc {

struct Array {
  Layout layout;
  std::shared_ptr<Storage> storage;
  bool readonly = false;

  // `layout` must have no negative stride.
  static Array allocate(const Layout& layout, Stream stream);
  // A new bc.Tensor.
  nb::object wrap() &&;
};

// The layout of a tensor that has no memory yet.
Layout make_layout(nb::handle shape, nb::handle strides, int dtype_code, int ordinal);
// (shape, strides, dtype code, CUDA ordinal or -1, alignment), from which Python makes a Spec.
nb::tuple describe(const Layout& layout);

void bind_array(nb::module_& module);

}  // namespace bc
