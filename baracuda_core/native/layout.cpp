#include "layout.h"

#include <algorithm>

#include "error.h"

namespace bc {
namespace {

bool supported(DLDataType type) {
  if (type.lanes != 1) return false;
  int bits = type.bits;
  switch (type.code) {
    case kDLInt:
    case kDLUInt: return bits == 8 || bits == 16 || bits == 32 || bits == 64;
    case kDLFloat: return bits == 16 || bits == 32 || bits == 64;
    case kDLBfloat: return bits == 16;
    case kDLComplex: return bits == 64 || bits == 128;
    case kDLBool:
    case kDLFloat8_e4m3fn:
    case kDLFloat8_e5m2: return bits == 8;
    default: return false;
  }
}

DLDevice canonical(const DLDevice& device) {
  // Read as an integer: a producer may hand over a value outside the enum.
  int32_t type;
  __builtin_memcpy(&type, &device.device_type, sizeof type);
  if (type == kDLCPU || type == kDLCUDAHost) return {kDLCPU, 0};
  if ((type == kDLCUDA || type == kDLCUDAManaged) && device.device_id >= 0)
    return {kDLCUDA, device.device_id};
  throw value_error("is on DLPack device (" + std::to_string(type) + ", " +
                    std::to_string(device.device_id) + "); move it to the CPU or a CUDA GPU");
}

// The margin lets a sum over every axis, in bytes, fit too.
constexpr int64_t kLimit = int64_t{1} << 52;

int64_t product(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result) || result > kLimit || result < -kLimit)
    throw value_error("has sizes or strides that overflow");
  return result;
}

}  // namespace

void Layout::assign(const DLTensor& tensor, bool allocated) {
  device = canonical(tensor.device);
  dtype = tensor.dtype;
  rank = tensor.ndim;
  if (!supported(dtype))
    throw type_error("has an unsupported dtype (DLPack code " + std::to_string(dtype.code) + ", " +
                     std::to_string(dtype.bits) + " bits, " + std::to_string(dtype.lanes) +
                     " lanes); convert it first");
  if (rank < 0 || rank > kMaxRank)
    throw value_error("has rank " + std::to_string(rank) + "; the limit is " +
                      std::to_string(kMaxRank));
  if (rank && !tensor.shape) throw value_error("has no shape");

  elements = 1;
  for (int d = 0; d < rank; ++d) {
    if ((shape[d] = tensor.shape[d]) < 0) throw value_error("has a negative size");
    elements = product(elements, shape[d]);
  }
  int64_t next = 1;
  for (int d = rank; d--;) {
    strides[d] = tensor.strides && elements && shape[d] > 1 ? tensor.strides[d] : next;
    next = product(strides[d] < 0 ? product(strides[d], -1) : strides[d],
                   std::max<int64_t>(shape[d], 1));
    next = std::max<int64_t>(next, 1);
  }

  uintptr_t address;
  if (tensor.byte_offset > kLimit ||
      __builtin_add_overflow(reinterpret_cast<uintptr_t>(tensor.data), tensor.byte_offset,
                             &address))
    throw value_error("has a byte offset that overflows");
  data = reinterpret_cast<char*>(address);
  if (allocated && elements && !tensor.data)
    throw value_error("has a shape but no data, like a fake or meta tensor; pass a real one");
  auto [low, high] = extent();
  if (allocated && (address < uintptr_t(-low) || address > UINTPTR_MAX - high))
    throw value_error("has strides that lead outside the address space");
  if (device.device_type == kDLCUDA && alignment() < itemsize())
    throw value_error("is not aligned to its own element size; copy it first");
}

std::pair<int64_t, int64_t> Layout::extent() const {
  if (!elements) return {0, 0};
  int64_t low = 0, high = 1;
  for (int d = 0; d < rank; ++d) (strides[d] < 0 ? low : high) += strides[d] * (shape[d] - 1);
  return {low * itemsize(), high * itemsize()};
}

bool Layout::same_elements(const Layout& other) const {
  return data == other.data && dtype.bits == other.dtype.bits && rank == other.rank &&
         std::equal(shape, shape + rank, other.shape) &&
         std::equal(strides, strides + rank, other.strides);
}

}  // namespace bc
