#pragma once

#include <pack.cuh>
#include <ptx/barrier.cuh>

namespace bc::ptx {

template <int Packs>
SIM_UNCHECKED void send_to_block(Pack<f32, 4> (&slot)[Packs][kWarp], const f32 (&values)[4 * Packs],
                                 Barrier& arrived, u32 rank) {
  if (sim::lane() == 0) sim::arrive(&arrived, rank, sizeof slot);
  for (int i = 0; i < Packs; ++i) sim::send(&slot[i][sim::lane()], values + 4 * i, &arrived, rank);
}

}  // namespace bc::ptx
