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
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "../../native/driver.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace sim {
namespace {

constexpr size_t kStackBytes = 256 << 10, kStaticSharedLimit = 48 << 10, kSharedLimit = 227 << 10;
constexpr int kPoison = 0xff, kFailed = 719, kExchangeRing = 8, kMostPolls = 1 << 16;

struct Region {
  const char *begin, *end;
  long writable;
};

// An access to a byte of shared memory. A block's epochs start at 1.
struct Touch {
  unsigned block_epoch;
  unsigned short warp_epoch, thread : 15, atomic : 1;

  bool races_with(const Touch& now) const {
    return block_epoch == now.block_epoch && thread != now.thread &&
           (thread / 32 != now.thread / 32 || warp_epoch == now.warp_epoch);
  }
};

// Two accesses that race with each other stand for all: a later one races with at least one.
struct Touches {
  Touch first, second;

  void add(const Touch& now) {
    // An atomic races with fewer accesses than a plain one, so it cannot stand for it.
    const bool weaker = now.atomic && !first.atomic && first.block_epoch == now.block_epoch;
    if (!first.races_with(now) && !weaker)
      first = now;
    else if (second.block_epoch != now.block_epoch || second.thread / 32 == first.thread / 32)
      second = now;
  }
  const Touch* racing(const Touch& now) const {
    for (const Touch* other : {&first, &second})
      if (other->races_with(now) && !(other->atomic && now.atomic)) return other;
    return nullptr;
  }
};
struct Shadow {
  Touches writes, reads;
};

// Shared bytes as the running thread found them, to see later whether it changed them.
struct Seen {
  const char* at;
  int offset, bytes;
  char before[16];
};

struct Accumulator {
  char* registers[32];
  int count;
  long group;
  std::vector<float> sums;
};
struct Barrier {
  int arrivals, missing, bytes;
  unsigned phase;
};
struct Copy {
  char* to;
  const void* from;
  unsigned bytes, count;
  long group;
};

struct Warp {
  std::vector<Accumulator> accumulators;
  const Exchanged* unclaimed;
  unsigned alive = 0, epoch = 0, arrived = 0;
  unsigned masks[32];
  Exchanged inbox, published[kExchangeRing];
};

struct Block {
  dim3 index;
  int alive = 0, waiting = 0, votes = 0, tally = 0;
  unsigned epoch = 0, opened = 0, named[16] = {}, named_opened[16] = {};
  std::map<const void*, Barrier> barriers;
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
  long arrivals, copy_groups, product_groups;
  std::deque<Copy> copies;
  bool (*ready)(void*);
  void* condition;
};

thread_local std::vector<Region> buffers;
thread_local bool backwards;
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
alignas(1024) char dynamic_memories[16][kSharedLimit];
char* dynamic_memory;
long clusters_opened;
char message[512];
std::vector<Seen> seen;
bool threads_descend, blocks_descend, stalled;
const void* polled;
int polls;

void settle();

void suspend() {
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
}

void wait_until(auto condition) {
  ++progress;
  self->condition = &condition;
  self->ready = [](void* at) -> bool { return (*static_cast<decltype(condition)*>(at))(); };
  while (!condition()) suspend();
  self->ready = nullptr;
  ++progress;
}

void release_block(Block& block) {
  if (!block.waiting || block.waiting < block.alive) return;
  block.tally = block.votes;
  block.waiting = block.votes = 0;
  ++block.epoch, ++block.opened;
}

void release_cluster() {
  for (long i = 0; i < cluster_threads; ++i)
    if (!fibers[i].done && fibers[i].arrivals <= clusters_opened) return;
  ++clusters_opened, cluster_arrivals = 0;
  for (Block& block : blocks) ++block.epoch;
}

void count_cluster() {
  long alive = 0;
  for (Block& block : blocks) alive += block.alive;
  if (cluster_arrivals && cluster_arrivals >= alive) release_cluster();
}

void release_lanes(Block& block, int index, unsigned mask) {
  Warp& warp = block.warps[index];
  unsigned present = mask & warp.alive;
  if ((warp.arrived & present) != present) return;
  Exchanged& result = warp.published[warp.epoch++ % kExchangeRing] = warp.inbox;
  result.present = present;
  warp.unclaimed = &result;
  warp.arrived &= ~present;
  long first = (&block - blocks.data()) * (cluster_threads / blocks.size()) + index * 32;
  for (int lane = 0; lane < 32; ++lane)
    if (present >> lane & 1) fibers[first + lane].delivered = &result;
}

void fiber_main() {
  for (;;) {
    suspend();
    kernel->run(parameters);
    settle();
    Block& block = *self->block;
    Warp& warp = block.warps[self->thread / 32];
    self->done = true;
    --block.alive;
    warp.alive &= ~(1u << lane());
    ++progress;
    release_block(block);
    count_cluster();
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
  if (resident) std::memcpy(resident->parked.data(), kernel->shared, static_bytes);
  std::memcpy(kernel->shared, block->parked.data(), static_bytes);
  dynamic_memory = dynamic_memories[block - blocks.data()];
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
  cluster_arrivals = clusters_opened = 0;
  for (size_t b = 0; b < blocks.size(); ++b) {
    Block& block = blocks[b];
    block.index = {first.x + unsigned(b), first.y, first.z};
    block.alive = threads;
    block.waiting = block.votes = 0;
    ++block.epoch;  // so the last block's touches are all in the past
    block.warps.resize((threads + 31) / 32);
    block.parked.assign(static_bytes, char(kPoison));
    std::memset(dynamic_memories[b], kPoison, dynamic_bytes);
    block.barriers.clear();
    std::ranges::fill(block.named, 0);
    block.shadow.resize(std::max(block.shadow.size(), static_bytes + dynamic_bytes));
    for (Warp& warp : block.warps) warp.alive = warp.arrived = 0, warp.accumulators.clear();
    for (int t = 0; t < threads; ++t) {
      Fiber& fiber = fibers[b * threads + t];
      fiber.block = &block, fiber.thread = t, fiber.done = false, fiber.arrivals = 0;
      fiber.ready = nullptr, fiber.product_groups = 0, fiber.copies.clear();
      block.warps[t / 32].alive |= 1u << t % 32;
    }
  }
  for (bool running = true; running && !message[0];) {
    long before = progress;
    running = false;
    for (long i = 0; i < cluster_threads && !message[0]; ++i) {
      Fiber& fiber = fibers[threads_descend ? cluster_threads - 1 - i : i];
      self = &fiber;
      if (!fiber.done && (!fiber.ready || fiber.ready(fiber.condition))) resume(fiber);
      running |= !fiber.done;
    }
    if (running && progress == before && !message[0])
      std::snprintf(message, sizeof message, "deadlock: threads wait at different barriers");
  }
}

void run_grid(int threads) {
  const long across = gridDim.x / blocks.size(), clusters = across * gridDim.y * gridDim.z;
  message[0] = stalled = polls = 0;
  seen.clear();
  for (long i = 0; i < clusters && !message[0]; ++i) {
    const long at = blocks_descend ? clusters - 1 - i : i;
    const unsigned x = at % across * blocks.size(), y = at / across % gridDim.y;
    run_cluster({x, y, unsigned(at / across / gridDim.y)}, threads);
  }
  if (!message[0]) return;
  for (Fiber& fiber : fibers)
    if (!fiber.done) start(fiber);
}

// A block may wait for an earlier one. Then the launch is undone, and its blocks ascend.
void run_grid_backwards(int threads) {
  std::vector<std::pair<const char*, std::vector<char>>> saved;
  for (const auto& [begin, end, writable] : regions)
    if (writable) saved.emplace_back(begin, std::vector(begin, end));
  run_grid(threads);
  if (!stalled) return;
  for (auto& [begin, bytes] : saved) std::ranges::copy(bytes, const_cast<char*>(begin));
  blocks_descend = false;
  run_grid(threads);
}

[[noreturn]] void stall() {
  stalled = true;
  fail("it waits for another block");
}

// The position in a block's shared memory, or -1.
long shared_offset(const char* at, size_t bytes) {
  if (at >= kernel->shared && at + bytes <= kernel->end) return at - kernel->shared;
  if (at < dynamic_memory || at >= dynamic_memory + kSharedLimit) return -1;
  if (at + bytes > dynamic_memory + dynamic_bytes) fail("an access is past dynamic shared memory");
  return static_bytes + (at - dynamic_memory);
}

Touch touch(Access access) {
  const Block& block = *self->block;
  return {block.epoch, (unsigned short)block.warps[self->thread / 32].epoch,
          (unsigned short)self->thread, access == kAtomic};
}

[[noreturn]] void race(const char* does, const Touch& other, const char* did) {
  fail("race: it %s shared memory that thread %d %s, with no barrier between", does, other.thread,
       did);
}

void record(Shadow& byte, const Touch& now, Access access) {
  if (access != kWrite)
    if (const Touch* other = byte.writes.racing(now))
      race(access == kRead ? "reads" : "updates", *other, "wrote");
  if (access == kRead) return byte.reads.add(now);
  if (const Touch* other = byte.reads.racing(now)) race("writes", *other, "read");
  byte.writes.add(now);
}

// Runs before a thread synchronises, and takes each byte that it changed as written. g++ reports
// only the read of `s += 1`, and two writes race only if their values differ.
void settle() {
  for (const auto& [at, offset, bytes, before] : seen) {
    if (!std::memcmp(at, before, bytes)) continue;
    const Touch now = touch(kWrite);
    for (int i = 0; i < bytes; ++i) {
      if (at[i] == before[i]) continue;
      Shadow& byte = self->block->shadow[offset + i];
      if (const Touch* other = byte.writes.racing(now)) race("writes", *other, "wrote");
      record(byte, now, kWrite);
    }
  }
  seen.clear();
}

void check_shared(const char* at, int offset, int bytes, Access access) {
  if (access == kAtomic || access == kSignalled) settle();
  if (access == kSignalled) return;
  const Touch now = touch(access);
  for (Shadow& byte : std::span(&self->block->shadow[offset], bytes)) record(byte, now, access);
  for (int done = 0; done < bytes && access != kAtomic; done += sizeof Seen::before) {
    const int count = std::min<int>(bytes - done, sizeof Seen::before);
    std::memcpy(seen.emplace_back(at + done, offset + done, count).before, at + done, count);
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

void sleep() { blocks_descend ? stall() : yield(); }

void yield() {
  settle();
  ++progress;
  suspend();
}

int block_barrier(bool predicate) {
  settle();
  Block& block = *self->block;
  unsigned opened = block.opened;
  ++block.waiting;
  block.votes += predicate;
  release_block(block);
  wait_until([&] { return block.opened != opened; });
  return block.tally;
}

const Exchanged& exchange(unsigned mask, const void* data, int bytes) {
  if (!(mask >> lane() & 1)) fail("a lane calls a warp primitive whose mask leaves it out");
  settle();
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
  settle();
  ++self->arrivals;
  ++cluster_arrivals;
  count_cluster();
}

void cluster_wait() {
  settle();
  wait_until([] { return clusters_opened >= self->arrivals; });
}

const void* in_block(const void* shared, unsigned rank) {
  long offset = shared_offset(static_cast<const char*>(shared), 1);
  if (rank >= blocks.size() || offset < 0) fail("a cluster access names no block's shared memory");
  if (!blocks[rank].alive) fail("it reads the shared memory of a block that has exited");
  if (offset >= long(static_bytes)) return dynamic_memories[rank] + (offset - static_bytes);
  return &blocks[rank] == resident ? shared : blocks[rank].parked.data() + offset;
}

void check_access(const void* address, unsigned long bytes, Access access) {
  auto* at = static_cast<const char*>(address);
  if (size_t(at - self->stack) < kStackBytes) return;
  if (long offset = shared_offset(at, bytes); offset >= 0)
    return check_shared(at, offset, bytes, access);
  if (blocks_descend) {
    polls = std::exchange(polled, address) == address ? polls + 1 : 0;
    if (polls == kMostPolls) stall();
  }
  const bool write = access != kRead;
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

#include "barriers.h"
#include "copies.h"
#include "wgmma.h"

using namespace sim;

extern "C" {

#define SIM_CALLBACKS(bytes)                                                      \
  void __asan_load##bytes##_noabort(void* at) { check_access(at, bytes, kRead); } \
  void __asan_store##bytes##_noabort(void* at) { check_access(at, bytes, kWrite); }
SIM_CALLBACKS(1)
SIM_CALLBACKS(2)
SIM_CALLBACKS(4)
SIM_CALLBACKS(8)
SIM_CALLBACKS(16)
void __asan_loadN_noabort(void* at, size_t bytes) { check_access(at, bytes, kRead); }
void __asan_storeN_noabort(void* at, size_t bytes) { check_access(at, bytes, kWrite); }
void __asan_handle_no_return() {}

struct SourceLocation {
  const char* file;
  unsigned line;
};
void __ubsan_handle_type_mismatch_v1(const SourceLocation* where, void*) {
  fail("a misaligned access at %s:%u", where->file, where->line);
}

void simulator_prepare(const Region* regions, int count, bool in_reverse) {
  buffers.assign(regions, regions + count);
  backwards = in_reverse;
}

int cuLaunchKernelEx(const bc::LaunchConfig* config, const Entry* entry, void** arguments, void**) {
  std::lock_guard lock(launching);
  kernel = entry, parameters = arguments, regions = buffers;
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
  threads_descend = blocks_descend = backwards;
  backwards ? run_grid_backwards(threads) : run_grid(threads);
  return message[0] ? kFailed : 0;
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
