// Tensor maps: the driver's checks of one, and where the elements of its boxes lie.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime.h"

namespace sim {
namespace {

struct TensorMap {
  static constexpr uint64_t kEncoded = 0x70616d726f736e65;
  uint64_t mark;
  char* address;
  uint64_t sizes[4], strides[3];
  uint32_t box[3], element, swizzle;  // the last two in bytes

  long line_bytes() const { return box[0] * element; }
  long box_bytes() const { return line_bytes() * box[1] * box[2]; }

  const char* refusal() const {
    if (uintptr_t(address) % 16) return "a tensor map's address is not a multiple of 16";
    for (uint64_t stride : strides)
      if (stride % 16 || stride >> 40)
        return "a tensor map's stride is not a multiple of 16 below 2^40";
    for (uint64_t size : sizes)
      if ((size - 1) >> 32) return "a tensor map's size is not from 1 to 2^32";
    for (uint32_t side : box)
      if (side - 1 > 255) return "a side of a tensor map's box is not from 1 to 256";
    if (line_bytes() % 16) return "a line of a tensor map's box is not a multiple of 16 bytes";
    if (swizzle && line_bytes() > swizzle)
      return "a line of a tensor map's box is longer than its swizzle";
    return nullptr;
  }

  // Calls `move(offset in the box, global, bytes)` for each line's part that is in the tensor.
  void each_line(const Box& at, auto move) const {
    const long first = std::max(at.x, 0), end = std::min<long>(long(at.x) + box[0], sizes[0]);
    for (long line = 0; first < end && line < box[1] * box[2]; ++line) {
      const uint64_t y = at.y + line % box[1], z = at.z + line / box[1];
      if (y >= sizes[1] || z >= sizes[2] || uint64_t(at.w) >= sizes[3]) continue;
      char* global =
          address + (first * element + y * strides[0] + z * strides[1] + at.w * strides[2]);
      move(line * line_bytes() + (first - at.x) * element, global, (end - first) * element);
    }
  }
};

// The hardware swizzles addresses, not coordinates. `span` is the bytes of a swizzled line, or 0.
uintptr_t swizzled(uintptr_t at, unsigned span) { return span ? at ^ (at >> 3 & (span - 16)) : at; }

}  // namespace
}  // namespace sim
