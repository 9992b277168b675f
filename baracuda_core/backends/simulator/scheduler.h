// Runs a grid, one cluster at a time.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <set>

#include "bounds.h"
#include "copies.h"
#include "registers.h"

namespace sim {
namespace {

void** parameters;
bool threads_descend;

std::span<Fiber> cluster_fibers() { return {fibers, 32ul * block_count * block_warps}; }

void fiber_main() {
  for (;;) {
    suspend();
    kernel->run(parameters);
    settle();
    --self->block->alive;
    self->warp->alive &= ~(1u << lane());
    leave_transfers();
    leave_products();
    leave_mbarriers();
    leave_barriers();
    self->done = true;
  }
}

// A fiber is parked at the top of fiber_main between launches.
void park(Fiber& fiber) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (!fiber.stack)
    fiber.stack =
        static_cast<char*>(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0));
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  self = &fiber;
  fiber.done = true;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void arrange_threads(int cluster) {
  block_count = cluster, block_warps = (blockDim.x * blockDim.y * blockDim.z + 31) / 32;
  for (Fiber& fiber : cluster_fibers()) {
    if (!fiber.stack) park(fiber);
    const int index = fiber.index = &fiber - fibers, rank = index / 32 / block_warps;
    const unsigned t = fiber.thread = index % (32 * block_warps);
    fiber.block = &blocks[rank], fiber.warp = &warps[index / 32];
    fiber.block->rank = rank, fiber.warp->index = index / 32;
    fiber.coordinates = {t % blockDim.x, t / blockDim.x % blockDim.y,
                         t / (blockDim.x * blockDim.y)};
  }
}

void start_cluster(dim3 first) {
  rewind_time();
  start_clocks();
  start_barriers();
  for (Block& block : std::span(blocks, block_count)) {
    block.index = {first.x + block.rank, first.y, first.z};
    block.alive = blockDim.x * blockDim.y * blockDim.z;
    start_shared(block);
    start_shadow(block);
    start_mbarriers(block);
    start_registers(block);
  }
  for (Fiber& fiber : cluster_fibers()) {
    Warp& warp = *fiber.warp;
    if (fiber.thread % 32 == 0) warp.alive = warp.yielded = 0;
    fiber.done = fiber.thread >= fiber.block->alive;
    warp.runnable = warp.alive |= unsigned(!fiber.done) << fiber.thread % 32;
    start_transfers(fiber);
    start_products(fiber);
  }
}

void resume(Fiber& fiber) {
  self = &fiber, view = &views[fiber.index], threadIdx = fiber.coordinates;
  if (!_setjmp(scheduler)) _longjmp(fiber.context, 1);
}

// A warp runs until all its lanes wait, so that none falls behind by more than a GPU lets it.
void run_warp(Warp& warp) {
  Fiber* lanes = &fibers[32 * warp.index];
  make_resident(*lanes->block);
  blockIdx = lanes->block->index;
  while (warp.runnable) {
    for (int i = 0; i < 32; ++i) {
      const int lane = threads_descend ? 31 - i : i;
      if (!(warp.runnable >> lane & 1)) continue;
      warp.runnable &= ~(1u << lane);
      resume(lanes[lane]);
      if (message[0]) return;
    }
  }
}

void report_deadlock() {
  std::string text = "deadlock";
  std::set<std::string> told;
  for (Fiber& fiber : cluster_fibers()) {
    if (fiber.done) continue;
    self = &fiber, view = &views[fiber.index];
    const std::string awaited = fiber.describe(fiber.description);
    if (!told.insert(awaited).second) continue;
    text += told.size() == 1 ? ": " : "; ";
    text +=
        formatted("block %u thread %d waits for ", fiber.block->index.x, fiber.thread) + awaited;
  }
  if (!told.empty()) std::snprintf(message, sizeof message, "%s", text.c_str());
}

void run_cluster(dim3 first) {
  start_cluster(first);
  const int count = block_count * block_warps;
  for (bool ran = true; std::exchange(ran, false);) {
    for (int i = 0; i < count; ++i) {
      Warp& warp = warps[threads_descend ? count - 1 - i : i];
      if (!(warp.runnable |= std::exchange(warp.yielded, 0))) continue;
      run_warp(warp);
      if (message[0]) return;
      ran = true;
    }
  }
  report_deadlock();
}

void run_grid() {
  const long across = gridDim.x / block_count, clusters = across * gridDim.y * gridDim.z;
  message[0] = stalled = polls = 0;
  for (long i = 0; i < clusters && !message[0]; ++i) {
    const long at = blocks_descend ? clusters - 1 - i : i;
    const unsigned x = at % across * block_count, y = at / across % gridDim.y;
    run_cluster({x, y, unsigned(at / across / gridDim.y)});
  }
  if (!message[0]) return;
  for (Fiber& fiber : cluster_fibers())
    if (!fiber.done) park(fiber);
}

// A block may wait for an earlier one. Then the launch is undone, and its blocks ascend.
void run_grid_backwards() {
  std::vector<std::pair<const char*, std::vector<char>>> saved;
  for (const auto& [begin, end, writable] : regions)
    if (writable) saved.emplace_back(begin, std::vector(begin, end));
  run_grid();
  if (!stalled) return;
  for (auto& [begin, bytes] : saved) std::ranges::copy(bytes, const_cast<char*>(begin));
  blocks_descend = false;
  run_grid();
}

}  // namespace

void sleep() { blocks_descend ? stall() : yield(); }

void yield() {
  settle();
  self->warp->yielded |= 1u << lane();
  suspend();
}

}  // namespace sim
