// A quantised matrix of any format, as dense rows.
#include "formats.cuh"

namespace bc {

// Writes outputs [first, first + count). A block takes one tile, and each warp passes its weights
// through shared memory, eight outputs at a time, so that stores fill whole lines.
template <class Format, class T, class Tiling>
__global__ void __launch_bounds__(Tiling::kThreads)
    dequantize(typename Format::Matrix matrix, T* output, i32 first, i32 count) {
  using Row = DenseRow<T>;
  static_assert(Tiling::kAlong == 1 && !Tiling::kBulk);
  struct Storage {
    alignas(128) u8 dense[Tiling::kDown][8 * Row::kBytes];
    u8 stage[ceil_div(Format::template kStageBytes<Tiling>, 16) * 16];
    u8 table[Format::template kTableBytes<f32> + 1];
  };
  __shared__ Storage shared;
  const u32 steps = ceil_div(matrix.k, kWarpDepth);
  const i32 top = blockIdx.x / steps * Tiling::kOutputs, k = blockIdx.x % steps * kWarpDepth;
  const Tile<Tiling> tile{first + top, k, shared.stage, shared.table};
  Format::fetch(matrix, tile, ToShared());
  ptx::commit_copies();
  Format::template prepare<f32>(matrix, tile);
  ptx::wait_for_copies<0>();
  __syncthreads();

  u8* dense = shared.dense[Tiling::down()];
  BC_UNROLL for (int h = 0; h < 2; ++h) {
    BC_UNROLL for (int r = 0; r < 4; ++r) {
      Row::store_run(dense, Tiling::g(), Format::place(Tiling::t(), r),
                     convert_pack<T>(Format::runs(matrix, tile, r)[h].values()));
    }
    __syncwarp();
    _Pragma("unroll 4") for (u32 g = 0; g < 8; ++g) {
      const i32 row = top + Format::output_of(Tiling::down(), g, h);
      Row::each_chunk([&](i32 input) {
        if (row >= count || k + input >= matrix.k) return;
        const T* from = reinterpret_cast<const T*>(dense + Row::offset(g, input));
        store(output + (i64(row) * matrix.k + k + input), load<Row::kWidth>(from));
      });
    }
    __syncwarp();
  }
}

}  // namespace bc
