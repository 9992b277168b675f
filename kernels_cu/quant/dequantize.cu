// A quantised matrix of any format, as dense rows.
#include "formats.cuh"

namespace bc {

// Writes outputs [first, first + count). A block takes one tile, and each warp passes its weights
// through shared memory, so that stores fill whole lines.
template <class Format, class T, class Tiling>
__global__ void __launch_bounds__(Tiling::kThreads)
    dequantize(typename Format::Matrix matrix, T* output, i32 first, i32 count) {
  using Row = DenseRow<T>;
  constexpr int kTableBytes = Format::template kTableBytes<f32>;
  static_assert(Tiling::kAlong == 1 && !Tiling::kBulk);
  u8* shared = ptx::dynamic_shared<u8>();
  const u32 steps = ceil_div(matrix.k, kWarpDepth);
  const i32 top = blockIdx.x / steps * Tiling::kOutputs, k = blockIdx.x % steps * kWarpDepth;
  const Tile<Tiling> tile{first + top, k, shared + kTableBytes, shared};
  Format::fetch(matrix, tile, ToShared());
  ptx::commit_copies();
  Format::template prepare<f32>(matrix, tile);
  ptx::wait_for_copies<0>();
  __syncthreads();

  u8* dense = tile.stage + Format::template kStageBytes<Tiling> + Tiling::down() * 16 * Row::kBytes;
  BC_UNROLL for (int r = 0; r < 4; ++r) {
    const auto runs = Format::runs(matrix, tile, r);
    BC_UNROLL for (int h = 0; h < 2; ++h) {
      Row::store_run(dense, 8 * h + Tiling::g(), Format::place(Tiling::t(), r),
                     convert_pack<T>(runs[h].values()));
    }
  }
  __syncwarp();
  _Pragma("unroll 4") for (u32 i = 0; i < 16; ++i) {
    const i32 row = top + Format::output_of(Tiling::down(), i % 8, i / 8);
    Row::each_chunk([&](i32 input) {
      if (row >= count || k + input >= matrix.k) return;
      const T* from = reinterpret_cast<const T*>(dense + Row::offset(i, input));
      store(output + (i64(row) * matrix.k + k + input), load<Row::kWidth>(from));
    });
  }
}

}  // namespace bc
