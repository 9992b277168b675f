// A validated, canonical description of a strided tensor.
#pragma once

#include <dlpack.h>

#include <cstdint>
#include <utility>

namespace bc {

constexpr int kMaxRank = 32;
constexpr int kVectorBytes = 16;

struct Layout {
  char* data;
  DLDevice device;  // kDLCPU or kDLCUDA
  DLDataType dtype;
  int rank;
  int64_t elements;
  // Strides count elements. Those that address nothing (an axis of length 1, an empty tensor) are
  // replaced with row-major ones, so that equal tensors have equal layouts.
  int64_t shape[kMaxRank], strides[kMaxRank];

  // Throws on anything malformed. `data` may be null only if `allocated` is false.
  void assign(const DLTensor& tensor, bool allocated = true);

  int itemsize() const { return dtype.bits / 8; }
  int dtype_code() const { return dtype.code << 8 | dtype.bits; }
  // The largest power of two, up to kVectorBytes, that divides the address.
  int alignment() const {
    auto address = reinterpret_cast<uintptr_t>(data) | kVectorBytes;
    return elements ? address & -address : kVectorBytes;
  }
  // Byte offsets from `data` of the lowest element, and of the end of the highest.
  std::pair<int64_t, int64_t> extent() const;
  bool same_elements(const Layout& other) const;
};

}  // namespace bc
