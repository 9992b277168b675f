#pragma once

#include <ptx/shared.cuh>

namespace bc::ptx {

// The runtime keeps a barrier's state, by its address.
class Barrier {
 public:
  void init(u32 arrivals) { sim::init_barrier(this, arrivals); }
  void arrive() { arrive_expecting(0); }
  void arrive_if(bool live) {
    if (live) arrive();
  }
  void arrive_in_block(u32 rank) { sim::arrive(this, rank, 0); }
  void arrive_expecting(u32 bytes) { sim::arrive(this, sim::own_rank(), bytes); }
  void arrive_after_copies() { sim::arrive_after_copies(this); }
  void wait(u32 phase) { sim::wait_for_phase(this, phase); }
  u32 address() const { return shared_address(this); }

 private:
  u64 state_;
};

inline void publish_barriers() { sim::publish_barriers(); }

inline void sync_named(u32 id, u32 threads) { sim::named_barrier(id, threads, true); }
inline void arrive_named(u32 id, u32 threads) { sim::named_barrier(id, threads, false); }

}  // namespace bc::ptx
