// wgmma. The runtime holds an accumulator from its first product to the wait for its last.
#pragma once

#ifdef __x86_64__
#define SIM_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define SIM_VECTORISED
#endif

#include "product.h"

namespace sim {

void wgmma_fence() {}
void wgmma_commit() { ++self->product_groups; }

void wgmma(const Product& product) {
  as_warp(&product, [&](const Exchanged& all) {
    Lanes lanes;
    for (int lane = 0; lane < 32; ++lane) std::memcpy(lanes + lane, all.lanes[lane], 8);
    for (const Matrix& matrix : {product.a, product.b})
      if (uintptr_t(matrix.first) % 16 || uintptr_t(matrix.first) % 1024 >= 128)
        fail("a wgmma operand does not start on 16 bytes in the first of 8 lines");
    auto& held = own_warp().accumulators;
    auto own = std::ranges::find(held, product.d,
                                 [](auto& each) -> void* { return each.registers[lane()]; });
    if (own == held.end()) {
      own = held.insert(own, {{}, product.count, 0, std::vector<float>(32 * product.count)});
      for (int lane = 0; lane < 32; ++lane) {
        auto* d = static_cast<float*>(lanes[lane]->d);
        for (int i = 0; i < product.count; ++i) sum_of((Column*)own->sums.data(), lane, i) = d[i];
        std::memset(d, kPoison, 4 * product.count);
        own->registers[lane] = (char*)d;
      }
    }
    own->group = self->product_groups;
    if (!product.accumulates) std::ranges::fill(own->sums, 0);
    add_product((Column*)own->sums.data(), lanes, self->thread / 32);
  });
}

void wgmma_wait(int pending) {
  as_warp(nullptr, [&](const Exchanged&) {
    std::erase_if(own_warp().accumulators, [&](Accumulator& each) {
      if (each.group >= self->product_groups - pending) return false;
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < each.count; ++i)
          ((float*)each.registers[lane])[i] = sum_of((Column*)each.sums.data(), lane, i);
      return true;
    });
  });
}

}  // namespace sim
