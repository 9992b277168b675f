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
unsigned load_from_block(const unsigned* local, unsigned rank);
char* dynamic_shared();
enum Access { kRead, kWrite, kAtomic };
// For accesses that the compiler does not instrument.
void check_access(const void* address, unsigned long bytes, Access access);

// mbarriers and named barriers. A `rank` is that of a block in the cluster.
unsigned own_rank();
void init_barrier(void* barrier, unsigned arrivals);
void publish_barriers();
void arrive(const void* barrier, unsigned rank, unsigned expected_bytes);
void wait_for_phase(const void* barrier, unsigned phase);
void named_barrier(unsigned id, unsigned threads, bool waits);
void set_registers(int count, bool grows);
void fence_async_proxy();

// cp.async keeps the first `count` of its `bytes`.
void start_copy(void* shared, const void* global, unsigned bytes, unsigned count);
void commit_copies();
void wait_for_copies(int pending);
void arrive_after_copies(const void* barrier);

struct Box {
  const void* map;
  int x, y, z, w;
};
void load_box(void* shared, const Box& box, const void* barrier, unsigned ranks);
void load_bulk(void* shared, const void* global, unsigned bytes, const void* barrier);
// st.async of 16 bytes, which counts as a load into block `rank`.
void send(void* shared, const void* values, const void* barrier, unsigned rank);
void store_box(const Box& box, const void* shared);
void add_bulk(float* global, const void* shared, unsigned bytes);
void commit_stores();
void wait_for_stores(int pending);

enum Element { kF16, kBf16, kE4m3, kE5m2, kI8, kBits, kU8 };
struct Matrix {
  const char* first;
  Element type;
  bool mn_major;
  int apart;
};
// A lane's part in a wgmma.
struct Product {
  void* d;
  int count;
  bool accumulates;
  Matrix a, b;
  const unsigned* registers;  // A, if it is not in shared memory
  bool sparse;
  int pair;
  unsigned positions;
};
void wgmma_fence();
void wgmma(const Product& product);
void wgmma_commit();
void wgmma_wait(int pending);

}  // namespace sim
