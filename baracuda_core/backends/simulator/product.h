// The arithmetic of a warp's 16 rows of a wgmma, and where its operands lie.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "clocks.h"
#include "tensor_map.h"

namespace sim {
namespace {

using Lanes = const Product* [32];
// A column of D or of A. Integer sums keep their bits in it.
struct Column {
  float rows[16];
};

float small_float(unsigned bits, int exponent_bits, int mantissa_bits, bool has_infinity) {
  const int top = (1 << exponent_bits) - 1, one = 1 << mantissa_bits;
  const int exponent = bits >> mantissa_bits & top, mantissa = bits & (one - 1);
  float value =
      std::ldexp(exponent ? one + mantissa : 2 * mantissa, exponent - top / 2 - mantissa_bits);
  if (exponent == top && has_infinity) value = mantissa ? NAN : INFINITY;
  if (exponent == top && mantissa == one - 1) value = NAN;
  return bits >> (exponent_bits + mantissa_bits) ? -value : value;
}

float value_of(Element type, unsigned bits) {
  switch (type) {
    case kF16: return small_float(bits, 5, 10, true);
    case kBf16: return std::bit_cast<float>(bits << 16);
    case kE4m3: return small_float(bits, 4, 3, false);
    case kE5m2: return small_float(bits, 5, 2, true);
    case kI8: return int8_t(bits);
    default: return bits;
  }
}

int size_of(Element type) { return type <= kBf16 ? 2 : 1; }

const float* values_of(Element type) {
  static std::vector<float> tables[kU8 + 1];
  std::vector<float>& table = tables[type];
  while (table.size() < 1u << 8 * size_of(type)) table.push_back(value_of(type, table.size()));
  return table.data();
}

// A warp's share of an operand: `rows` of m or n from `top`, and `depth` of k.
struct Operand {
  Matrix matrix;
  int top, rows, depth;

  // Calls `take(address, row, k)` for each 16 bytes.
  void each_chunk(auto take) const {
    const auto [first, type, mn_major, apart] = matrix;
    const int size = size_of(type);
    auto at = [&](int line, int byte) {
      return reinterpret_cast<const char*>(swizzled(uintptr_t(first) + line * 128 + byte, 128));
    };
    if (mn_major) {
      for (int k = 0; k < depth; ++k)
        for (int row = top; row < top + rows; row += 8)
          take(at(row / 64 * apart + k, row % 64 * 2), row - top, k);
    } else {
      for (int row = top; row < top + rows; ++row)
        for (int k = 0; k < depth; k += 16 / size) take(at(row, k * size), row - top, k);
    }
  }

  void decode(float* to, int row_step, int k_step) const {
    const float* values = values_of(matrix.type);
    const int step = matrix.mn_major ? row_step : k_step;
    each_chunk([&](const char* chunk, int row, int k) {
      float* at = to + row * row_step + k * k_step;
      if (size_of(matrix.type) == 2)
        for (int i = 0; i < 8; ++i)
          at[i * step] = values[reinterpret_cast<const uint16_t*>(chunk)[i]];
      else
        for (int i = 0; i < 16; ++i) at[i * step] = values[uint8_t(chunk[i])];
    });
  }
};

Operand left_of(const Product& product, int warp) {
  return {product.a, warp % 4 * 16, 16, 32 / size_of(product.a.type)};
}
Operand right_of(const Product& product) {
  return {product.b, 0, 2 * product.count, (product.sparse ? 64 : 32) / size_of(product.b.type)};
}

// Where register `i` of a lane's accumulator is in D.
float& sum_of(Column* d, int lane, int i) {
  return d[i / 4 * 8 + lane % 4 * 2 + i % 2].rows[lane / 4 + i / 2 % 2 * 8];
}

// d += a b^T. Each sum of bytes is below 2^24, so floats hold it exactly.
SIM_VECTORISED void add_dense(Column* d, const Column* a, const float (*b)[32], int columns,
                              int depth, bool integers) {
  using Half = float __attribute__((vector_size(32), aligned(4)));
  for (int n = 0; n < columns; n += 4) {
    Half sums[4][2] = {};
    for (int k = 0; k < depth; ++k)
      for (int j = 0; j < 4; ++j)
        for (int h = 0; h < 2; ++h)
          sums[j][h] += reinterpret_cast<const Half*>(a + k)[h] * b[n + j][k];
    Column terms[4];
    std::memcpy(terms, sums, sizeof terms);
    for (int j = 0; j < 4; ++j) {
      float* rows = d[n + j].rows;
      if (integers)
        for (int m = 0; m < 16; ++m)
          rows[m] = std::bit_cast<float>(std::bit_cast<unsigned>(rows[m]) + int(terms[j].rows[m]));
      else
        for (int m = 0; m < 16; ++m) rows[m] += terms[j].rows[m];
    }
  }
}

void add_sparse(Column* d, const Column* a, const float (*b)[32], const Lanes& lanes) {
  for (int m = 0; m < 16; ++m) {
    for (int group = 0; group < 8; ++group) {
      const unsigned word = lanes[m % 8 * 4 + 2 * lanes[0]->pair + group / 4]->positions;
      const unsigned places = word >> (m / 8 * 16 + group % 4 * 4);
      const int first = 4 * group + places % 4, second = 4 * group + places / 4 % 4;
      const float x = a[2 * group].rows[m], y = a[2 * group + 1].rows[m];
      for (int n = 0; n < 2 * lanes[0]->count; ++n)
        d[n].rows[m] += x * b[n][first] + y * b[n][second];
    }
  }
}

void add_common_bits(Column* d, const Column* a, const float (*b)[32], int columns) {
  for (int n = 0; n < columns; ++n) {
    for (int m = 0; m < 16; ++m) {
      unsigned sum = std::bit_cast<unsigned>(d[n].rows[m]);
      for (int k = 0; k < 32; ++k) sum += std::popcount(unsigned(a[k].rows[m]) & unsigned(b[n][k]));
      d[n].rows[m] = std::bit_cast<float>(sum);
    }
  }
}

void add_product(Column* d, const Lanes& lanes, int warp) {
  const Product& product = *lanes[0];
  static Column a[32];
  static float b[256][32];
  if (product.registers) {
    const float* values = values_of(product.a.type);
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < 8; ++i)
        sum_of(a, lane, i) = values[uint16_t(lanes[lane]->registers[i / 2] >> i % 2 * 16)];
  } else {
    left_of(product, warp).decode(a[0].rows, 1, 16);
  }
  const Operand right = right_of(product);
  right.decode(b[0], 32, 1);
  if (product.sparse) return add_sparse(d, a, b, lanes);
  if (product.a.type == kBits) return add_common_bits(d, a, b, right.rows);
  add_dense(d, a, b, right.rows, right.depth, product.a.type >= kI8);
}

}  // namespace
}  // namespace sim
