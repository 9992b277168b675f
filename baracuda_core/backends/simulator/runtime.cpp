// The host simulator: a stand-in for the CUDA driver that runs one fiber for each thread.
//
// Kernels are built with AddressSanitizer's callbacks, and this file answers them. So every access
// is checked against the plan's buffers, and every access to shared memory for races. The headers
// that it includes are parts of this one translation unit.
#undef _FORTIFY_SOURCE  // its longjmp refuses to cross stacks

#include <mutex>

#include "../../native/driver.h"
#include "scheduler.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {
namespace {

constexpr int kInvalidValue = 1, kFailed = 719;

thread_local std::vector<Region> buffers;
thread_local bool backwards;
std::mutex launching;

const char* refuse(const bc::LaunchConfig& config, unsigned cluster) {
  auto [x, y, z] = config.block;
  if (!(x * y * z) || x * y * z > 1024 || z > 64) return "the block is too large or empty";
  if (config.grid[0] >> 31 || config.grid[1] > 65535 || config.grid[2] > 65535)
    return "the grid is too large";
  if (static_bytes > kStaticSharedLimit || static_bytes + dynamic_bytes > kSharedLimit)
    return "it takes too much shared memory";
  if (cluster > kMostBlocks || config.grid[0] % cluster)
    return "the cluster does not divide the grid";
  return nullptr;
}

}  // namespace
}  // namespace sim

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
  lay_out_shared(entry, config->shared_bytes);
  parameters = arguments, regions = buffers;
  unsigned cluster = 1;
  for (unsigned i = 0; i < config->attribute_count; ++i)
    if (config->attributes[i].id == 4) cluster = config->attributes[i].value[0];
  if (const char* reason = refuse(*config, cluster)) {
    std::strcpy(message, reason);
    return kFailed;
  }
  gridDim = {config->grid[0], config->grid[1], config->grid[2]};
  blockDim = {config->block[0], config->block[1], config->block[2]};
  arrange_threads(cluster);
  threads_descend = blocks_descend = backwards;
  backwards ? run_grid_backwards() : run_grid();
  return message[0] ? kFailed : 0;
}

int cuTensorMapEncodeTiled(void* encoded, int type, uint32_t, void* address, const uint64_t* sizes,
                           const uint64_t* strides, const uint32_t* box, const uint32_t*, int,
                           int swizzle, int, int) {
  const TensorMap map{TensorMap::kEncoded,
                      static_cast<char*>(address),
                      {sizes[0], sizes[1], sizes[2], sizes[3]},
                      {strides[0], strides[1], strides[2]},
                      {box[0], box[1], box[2]},
                      1u << type,
                      swizzle ? 16u << swizzle : 0};
  std::memcpy(encoded, &map, sizeof map);
  if (!map.refusal()) return 0;
  std::lock_guard lock(launching);
  std::strcpy(message, map.refusal());
  return kInvalidValue;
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
