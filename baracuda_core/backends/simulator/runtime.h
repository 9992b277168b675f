// What a simulated kernel asks of the runtime. It includes nothing, to keep each compile short.
#pragma once

struct dim3 {
  unsigned x, y, z;
};

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
}

namespace sim {

constexpr int kMaxParameters = 64, kExchangeBytes = 64;

// A compiled kernel. Its zero-initialised data, from `shared` to `end`, is its static shared
// memory.
struct Entry {
  void (*run)(void** parameters);
  const char* image;
  char *shared, *end;
  int count;
  int sizes[kMaxParameters];
  char kinds[kMaxParameters];  // pointer, int, float or struct
};

struct Exchanged {
  unsigned present;  // the lanes that took part
  alignas(16) char lanes[32][kExchangeBytes];
};

[[noreturn]] void fail(const char* format, ...);
int lane();
void yield();
// Yields to wait on memory, which another block may have to write.
void sleep();
// Returns the number of threads whose predicate held.
int block_barrier(bool predicate);
// Waits for the lanes of `mask`, and returns what each handed in.
const Exchanged& exchange(unsigned mask, const void* data, int bytes);
void cluster_arrive();
void cluster_wait();
const void* in_block(const void* shared, unsigned rank);
char* dynamic_shared();
// kSignalled is a write that an mbarrier orders, so only its bounds are checked.
enum Access { kRead, kWrite, kAtomic, kSignalled };
// For accesses that the compiler does not instrument.
void check_access(const void* address, unsigned long bytes, Access access);

}  // namespace sim
