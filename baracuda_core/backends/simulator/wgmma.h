// wgmma. The runtime holds an accumulator from its first product until the wait for its last, and
// its registers, which lie in the lanes' stacks, are poison meanwhile.
#pragma once

#include "barriers.h"
#include "product.h"

namespace sim {
namespace {

// A signalling NaN, so that arithmetic in place changes its bits.
constexpr unsigned kHeld = 0x7fa5a5a5;

struct Accumulator {
  unsigned* registers[32];
  int count;
  long group;  // of its last product
  std::vector<Column> sums;

  bool overlaps(const char* at, size_t bytes) const {
    auto* first = reinterpret_cast<const char*>(registers[lane()]);
    return at < first + 4 * count && first < at + bytes;
  }
};

struct WarpProducts {
  std::vector<Accumulator> held;
  ReadGroups reads;
  long issued;
};
WarpProducts warp_products[kMostWarps];

// The compiler reports few writes to the stack, so a lane keeps a copy from its last wgmma_fence.
struct LaneProducts {
  std::vector<unsigned> fenced;
  const unsigned* top;
  long groups;

  unsigned* at_fence(const unsigned* registers) {
    const size_t depth = top - registers;
    return depth <= fenced.size() ? &*(fenced.end() - depth) : nullptr;
  }
  bool is_unchanged(const unsigned* registers, int count) {
    const unsigned* before = at_fence(registers);
    return before && std::equal(registers, registers + count, before);
  }
  // A GPU makes no copy of an operand that is passed by value, so its words may have lain anywhere.
  bool had(const unsigned* words, int count) {
    return is_unchanged(words, count) || std::all_of(words, words + count, [&](unsigned word) {
             return std::ranges::find(fenced, word) != fenced.end();
           });
  }
};
LaneProducts lane_products[kMostThreads];

LaneProducts& products_of(int lane) { return lane_products[32 * self->warp->index + lane]; }

[[noreturn]] void fail_held(const Accumulator& held, const char* does) {
  fail("it %s an accumulator whose wgmma has not been %s", does,
       held.group == products_of(lane()).groups ? "committed" : "waited for");
}

void check_registers(const char* at, Access access) {
  for (const Accumulator& held : warp_products[self->warp->index].held)
    if (held.overlaps(at, 1)) fail_held(held, access == kRead ? "reads" : "writes");
}

void check_operands(const Lanes& lanes) {
  const Product& first = *lanes[0];
  if (first.count % 8 || first.count > 128) fail("wgmma has no width of %d", 2 * first.count);
  for (const Matrix& matrix : {first.a, first.b}) {
    if (uintptr_t(matrix.first) % 16 || uintptr_t(matrix.first) % 1024 >= 128)
      fail("a wgmma operand does not start on 16 bytes, in the first of 8 lines");
    if (matrix.mn_major && size_of(matrix.type) == 1) fail("an 8-bit wgmma operand is MN-major");
  }
  for (int lane = 0; lane < 32; ++lane) {
    const Product& own = *lanes[lane];
    if (own.a.first != first.a.first || own.b.first != first.b.first ||
        own.accumulates != first.accumulates)
      fail("the lanes of a warp give wgmma different operands");
    if (products_of(lane).fenced.empty()) fail("a wgmma has no wgmma_fence before it");
    if (own.registers && !products_of(lane).had(own.registers, 4))
      fail("a wgmma has no wgmma_fence since its A registers were written");
  }
}

Accumulator& hold(const Lanes& lanes) {
  const Product& own = *lanes[lane()];
  std::vector<Accumulator>& held = warp_products[self->warp->index].held;
  for (Accumulator& each : held) {
    if (each.registers[lane()] == own.d && each.count == own.count) return each;
    if (each.overlaps(static_cast<char*>(own.d), 4 * own.count)) fail_held(each, "reshapes");
  }
  Accumulator& taken = held.emplace_back();
  taken.count = own.count;
  taken.sums.resize(2 * own.count);
  for (int lane = 0; lane < 32; ++lane) {
    unsigned* d = taken.registers[lane] = static_cast<unsigned*>(lanes[lane]->d);
    LaneProducts& products = products_of(lane);
    if ((own.accumulates || products.at_fence(d)) && !products.is_unchanged(d, own.count))
      fail("a wgmma has no wgmma_fence since its accumulator was written");
    for (int i = 0; i < own.count; ++i)
      sum_of(taken.sums.data(), lane, i) = std::bit_cast<float>(std::exchange(d[i], kHeld));
  }
  return taken;
}

void hand_back(Accumulator& held) {
  for (int lane = 0; lane < 32; ++lane) {
    unsigned* d = held.registers[lane];
    if (std::count(d, d + held.count, kHeld) != held.count) fail_held(held, "wrote");
    for (int i = 0; i < held.count; ++i)
      d[i] = std::bit_cast<unsigned>(sum_of(held.sums.data(), lane, i));
    if (unsigned* copy = products_of(lane).at_fence(d)) std::copy_n(d, held.count, copy);
  }
}

void start_products(const Fiber& fiber) {
  lane_products[fiber.index].fenced.clear();
  lane_products[fiber.index].groups = 0;
  if (fiber.thread % 32 == 0) warp_products[fiber.warp->index] = {};
}

void leave_products() {
  const auto& held = warp_products[self->warp->index].held;
  if (!held.empty()) fail_held(held.front(), "exits with");
  if (self->block->alive) return;
  const WarpProducts* all = warp_products + own_rank() * block_warps;
  for (int warp = 0; warp < (block_warps + 3) / 4 * 4; ++warp)
    if ((warp < block_warps ? all[warp].issued : 0) != all[warp / 4 * 4].issued)
      fail("the warps of warpgroup %d do not all run each wgmma", warp / 4);
}

}  // namespace

void wgmma_fence() {
  __builtin_unwind_init();  // the caller's registers go to the stack
  const unsigned deepest = 0;
  LaneProducts& own = products_of(lane());
  own.top = reinterpret_cast<const unsigned*>(self->stack + kStackBytes);
  const unsigned* volatile first = &deepest;
  own.fenced.assign(+first, own.top);
}

void wgmma(const Product& product) {
  as_warp(&product, [&](const Exchanged& all) {
    if (all.present != ~0u) fail("only part of a warp runs a wgmma");
    Lanes lanes;
    for (int lane = 0; lane < 32; ++lane) std::memcpy(lanes + lane, all.lanes[lane], sizeof(void*));
    check_operands(lanes);
    AsyncReader reader("a wgmma");
    auto read = [&](const char* chunk, int, int) { reader.read(chunk); };
    if (!product.registers) left_of(product, self->thread / 32).each_chunk(read);
    right_of(product).each_chunk(read);
    Accumulator& d = hold(lanes);
    d.group = products_of(lane()).groups;
    WarpProducts& warp = warp_products[self->warp->index];
    warp.reads.pending.push_back({reader.number(), d.group});
    ++warp.issued;
    if (!product.accumulates) std::ranges::fill(d.sums, Column());
    add_product(d.sums.data(), lanes, self->thread / 32);
  });
}

void wgmma_commit() { ++products_of(lane()).groups; }

void wgmma_wait(int pending) {
  as_warp(nullptr, [&](const Exchanged&) {
    WarpProducts& warp = warp_products[self->warp->index];
    const long group = products_of(lane()).groups - pending;
    Touch end = touch();
    end.time = view->warp - 1;  // before the lanes met, so that they all know it
    warp.reads.end_before(group, end);
    std::erase_if(warp.held, [&](Accumulator& held) {
      if (held.group < group) hand_back(held);
      return held.group < group;
    });
  });
}

}  // namespace sim
