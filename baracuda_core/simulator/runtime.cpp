// The host simulator: a stand-in for the CUDA driver that runs one fiber for each thread.
//
// Kernels are built with AddressSanitizer's callbacks, and this file answers them. So every access
// is checked against the plan's buffers, and every access to shared memory against the last
// barrier.
#undef _FORTIFY_SOURCE  // its longjmp refuses to cross stacks

#include "runtime.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "../native/driver.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace sim {
namespace {

constexpr size_t kStackBytes = 256 << 10, kStaticSharedLimit = 48 << 10, kSharedLimit = 227 << 10;
constexpr int kPoison = 0xff, kFailed = 719, kExchangeRing = 8;

struct Region {
  const char *begin, *end;
  long writable;
};

// The last access of one kind to a byte of shared memory.
struct Touch {
  int thread = -1;
  unsigned block_epoch, warp_epoch;
};
struct Shadow {
  Touch write, read;
};

struct Warp {
  unsigned alive = 0, epoch = 0, arrived = 0;
  unsigned masks[32];
  Exchanged inbox, published[kExchangeRing];
};

struct Block {
  dim3 index;
  int alive = 0, waiting = 0, votes = 0, tally = 0;
  unsigned epoch = 0;
  std::vector<Warp> warps;
  std::vector<char> parked;  // its shared memory, while another block of the cluster runs
  std::vector<Shadow> shadow;
};

struct Fiber {
  jmp_buf context;
  char* stack;
  Block* block;
  int thread;
  bool done;
  const Exchanged* delivered;
  long arrivals;
};

thread_local std::vector<Region> buffers;
std::mutex launching;
std::span<Region> regions;  // the launching thread's buffers
std::deque<Fiber> fibers;
std::vector<Block> blocks;
jmp_buf scheduler;
Fiber* self;
Block* resident;
const Entry* kernel;
void** parameters;
size_t static_bytes, dynamic_bytes;
long cluster_threads, cluster_arrivals, progress;
alignas(128) char dynamic_memory[kSharedLimit];
char message[512];

void suspend() {
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
}

void wait_until(auto condition) {
  ++progress;
  while (!condition()) suspend();
  ++progress;
}

void release_block(Block& block) {
  if (!block.waiting || block.waiting < block.alive) return;
  block.tally = block.votes;
  block.waiting = block.votes = 0;
  ++block.epoch;
}

void release_lanes(Block& block, int index, unsigned mask) {
  Warp& warp = block.warps[index];
  unsigned present = mask & warp.alive;
  if ((warp.arrived & present) != present) return;
  Exchanged& result = warp.published[warp.epoch++ % kExchangeRing] = warp.inbox;
  result.present = present;
  warp.arrived &= ~present;
  long first = (&block - blocks.data()) * (cluster_threads / blocks.size()) + index * 32;
  for (int lane = 0; lane < 32; ++lane)
    if (present >> lane & 1) fibers[first + lane].delivered = &result;
}

void fiber_main() {
  for (;;) {
    suspend();
    kernel->run(parameters);
    Block& block = *self->block;
    Warp& warp = block.warps[self->thread / 32];
    self->done = true;
    --block.alive;
    warp.alive &= ~(1u << lane());
    ++progress;
    release_block(block);
    for (int lane = 0; lane < 32; ++lane)
      if (warp.arrived >> lane & 1) release_lanes(block, self->thread / 32, warp.masks[lane]);
  }
}

// A fiber is parked at the top of fiber_main between launches.
void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  self = &fiber;
  fiber.done = true;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void make_resident(Block* block) {
  if (block == resident) return;
  if (resident) {
    std::memcpy(resident->parked.data(), kernel->shared, static_bytes);
    std::memcpy(resident->parked.data() + static_bytes, dynamic_memory, dynamic_bytes);
  }
  std::memcpy(kernel->shared, block->parked.data(), static_bytes);
  std::memcpy(dynamic_memory, block->parked.data() + static_bytes, dynamic_bytes);
  resident = block;
}

void resume(Fiber& fiber) {
  self = &fiber;
  make_resident(fiber.block);
  blockIdx = fiber.block->index;
  unsigned t = fiber.thread;
  threadIdx = {t % blockDim.x, t / blockDim.x % blockDim.y, t / (blockDim.x * blockDim.y)};
  if (!_setjmp(scheduler)) _longjmp(fiber.context, 1);
}

void run_cluster(dim3 first, int threads) {
  resident = nullptr;
  cluster_arrivals = 0;
  for (size_t b = 0; b < blocks.size(); ++b) {
    Block& block = blocks[b];
    block.index = {first.x + unsigned(b), first.y, first.z};
    block.alive = threads;
    block.waiting = block.votes = 0;
    ++block.epoch;  // so the last block's touches are all in the past
    block.warps.resize((threads + 31) / 32);
    block.parked.assign(static_bytes + dynamic_bytes, char(kPoison));
    block.shadow.resize(std::max(block.shadow.size(), block.parked.size()));
    for (Warp& warp : block.warps) warp.alive = warp.arrived = 0;
    for (int t = 0; t < threads; ++t) {
      Fiber& fiber = fibers[b * threads + t];
      fiber.block = &block, fiber.thread = t, fiber.done = false, fiber.arrivals = 0;
      block.warps[t / 32].alive |= 1u << t % 32;
    }
  }
  for (bool running = true; running && !message[0];) {
    long before = progress;
    running = false;
    for (long i = 0; i < cluster_threads && !message[0]; ++i) {
      if (!fibers[i].done) resume(fibers[i]);
      running |= !fibers[i].done;
    }
    if (running && progress == before && !message[0])
      std::snprintf(message, sizeof message, "deadlock: threads wait at different barriers");
  }
}

// The position in a block's shared memory, or -1.
long shared_offset(const char* at, size_t bytes) {
  if (at >= kernel->shared && at + bytes <= kernel->end) return at - kernel->shared;
  if (at < dynamic_memory || at >= dynamic_memory + kSharedLimit) return -1;
  if (at + bytes > dynamic_memory + dynamic_bytes) fail("an access is past dynamic shared memory");
  return static_bytes + (at - dynamic_memory);
}

void check_race(long offset, size_t bytes, bool write) {
  Block& block = *self->block;
  Touch now{self->thread, block.epoch, block.warps[self->thread / 32].epoch};
  for (Shadow* byte = &block.shadow[offset]; bytes--; ++byte) {
    const Touch& other = write ? byte->read : byte->write;
    bool same_warp = other.thread / 32 == now.thread / 32;
    if (other.thread >= 0 && other.thread != now.thread && other.block_epoch == now.block_epoch &&
        (!same_warp || other.warp_epoch == now.warp_epoch))
      fail("race: it %s shared memory that thread %d %s, with no barrier between",
           write ? "writes" : "reads", other.thread, write ? "read" : "wrote");
    (write ? byte->write : byte->read) = now;
  }
}

const char* refuse(const bc::LaunchConfig& config, unsigned cluster) {
  auto [x, y, z] = config.block;
  if (!(x * y * z) || x * y * z > 1024 || z > 64) return "the block is too large or empty";
  if (config.grid[0] >> 31 || config.grid[1] > 65535 || config.grid[2] > 65535)
    return "the grid is too large";
  if (static_bytes > kStaticSharedLimit || static_bytes + dynamic_bytes > kSharedLimit)
    return "it takes too much shared memory";
  if (cluster > 16 || config.grid[0] % cluster) return "the cluster does not divide the grid";
  return nullptr;
}

}  // namespace

void fail(const char* format, ...) {
  int length =
      std::snprintf(message, sizeof message, "block %u thread %d: ", blockIdx.x, self->thread);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message + length, sizeof message - length, format, arguments);
  va_end(arguments);
  _longjmp(scheduler, 1);
}

int lane() { return self->thread % 32; }
char* dynamic_shared() { return dynamic_memory; }

void yield() {
  ++progress;
  suspend();
}

int block_barrier(bool predicate) {
  Block& block = *self->block;
  unsigned epoch = block.epoch;
  ++block.waiting;
  block.votes += predicate;
  release_block(block);
  wait_until([&] { return block.epoch != epoch; });
  return block.tally;
}

const Exchanged& exchange(unsigned mask, const void* data, int bytes) {
  if (!(mask >> lane() & 1)) fail("a lane calls a warp primitive whose mask leaves it out");
  Warp& warp = self->block->warps[self->thread / 32];
  std::memcpy(warp.inbox.lanes[lane()], data, bytes);
  warp.arrived |= 1u << lane();
  warp.masks[lane()] = mask;
  self->delivered = nullptr;
  release_lanes(*self->block, self->thread / 32, mask);
  wait_until([] { return self->delivered; });
  return *self->delivered;
}

void cluster_arrive() {
  ++self->arrivals;
  if (++cluster_arrivals % cluster_threads == 0)
    for (Block& block : blocks) ++block.epoch;
}

void cluster_wait() {
  wait_until([] { return cluster_arrivals >= self->arrivals * cluster_threads; });
}

const void* in_block(const void* shared, unsigned rank) {
  long offset = shared_offset(static_cast<const char*>(shared), 1);
  if (rank >= blocks.size() || offset < 0) fail("a cluster access names no block's shared memory");
  if (!blocks[rank].alive) fail("it reads the shared memory of a block that has exited");
  return &blocks[rank] == resident ? shared : blocks[rank].parked.data() + offset;
}

void check_access(const void* address, unsigned long bytes, bool write, bool atomic) {
  auto* at = static_cast<const char*>(address);
  if (size_t(at - self->stack) < kStackBytes) return;
  if (long offset = shared_offset(at, bytes); offset >= 0) {
    if (!atomic) check_race(offset, bytes, write);
    return;
  }
  for (Region& region : regions) {
    if (at < region.begin || at + bytes > region.end || (write && !region.writable)) continue;
    if (&region != regions.data()) std::swap(region, (&region)[-1]);  // the busiest come first
    return;
  }
  bool constant = (at >= kernel->image && at < kernel->shared) || (at >= __ehdr_start && at < _end);
  const auto& warps = self->block->warps;
  bool exchanged =
      at >= (const char*)warps.data() && at < (const char*)(warps.data() + warps.size());
  if (!write && (constant || exchanged)) return;
  fail("it %s %lu bytes outside the plan's %s", write ? "writes" : "reads", bytes,
       write ? "outputs" : "buffers");
}

}  // namespace sim

using namespace sim;

extern "C" {

#define SIM_CALLBACKS(bytes)                                                      \
  void __asan_load##bytes##_noabort(void* at) { check_access(at, bytes, false); } \
  void __asan_store##bytes##_noabort(void* at) { check_access(at, bytes, true); }
SIM_CALLBACKS(1)
SIM_CALLBACKS(2)
SIM_CALLBACKS(4)
SIM_CALLBACKS(8)
SIM_CALLBACKS(16)
void __asan_loadN_noabort(void* at, size_t bytes) { check_access(at, bytes, false); }
void __asan_storeN_noabort(void* at, size_t bytes) { check_access(at, bytes, true); }
void __asan_handle_no_return() {}

struct SourceLocation {
  const char* file;
  unsigned line;
};
void __ubsan_handle_type_mismatch_v1(const SourceLocation* where, void*) {
  fail("a misaligned access at %s:%u", where->file, where->line);
}

void simulator_set_buffers(const Region* regions, int count) {
  buffers.assign(regions, regions + count);
}

int cuLaunchKernelEx(const bc::LaunchConfig* config, const Entry* entry, void** arguments, void**) {
  std::lock_guard lock(launching);
  kernel = entry, parameters = arguments, regions = buffers, message[0] = 0;
  static_bytes = entry->end - entry->shared, dynamic_bytes = config->shared_bytes;
  unsigned cluster = 1;
  for (unsigned i = 0; i < config->attribute_count; ++i)
    if (config->attributes[i].id == 4) cluster = config->attributes[i].value[0];
  if (const char* reason = refuse(*config, cluster)) {
    std::strcpy(message, reason);
    return kFailed;
  }
  gridDim = {config->grid[0], config->grid[1], config->grid[2]};
  blockDim = {config->block[0], config->block[1], config->block[2]};
  int threads = blockDim.x * blockDim.y * blockDim.z;
  cluster_threads = cluster * threads;
  blocks.resize(cluster);
  while (long(fibers.size()) < cluster_threads) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    fibers.emplace_back().stack = static_cast<char*>(stack);
    start(fibers.back());
  }
  for (unsigned z = 0; z < gridDim.z; ++z)
    for (unsigned y = 0; y < gridDim.y; ++y)
      for (unsigned x = 0; x < gridDim.x && !message[0]; x += cluster)
        run_cluster({x, y, z}, threads);
  if (!message[0]) return 0;
  for (Fiber& fiber : fibers)
    if (!fiber.done) start(fiber);
  return kFailed;
}

int cuGetErrorString(int, const char** text) {
  *text = message;
  return 0;
}

int cuMemsetD8Async(void* at, unsigned char value, size_t bytes, void*) {
  std::memset(at, value, bytes);
  return 0;
}

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) {
  std::memmove(to, from, bytes);
  return 0;
}

int cuStreamSynchronize(void*) { return 0; }
}
