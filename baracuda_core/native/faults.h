// Which thread hears of a kernel's fault. Each thread and each graph has its own flag, so that an
// error never surfaces in another thread's call. Everything here runs under the GIL.
#pragma once

#include <atomic>

#include "driver.h"
#include "error.h"

namespace bc {

// In pinned memory, and never freed: a framework's graph may hold its address.
struct Flag : Fault {
  std::atomic<uint64_t> thread;  // that hears of it; 0 leaves it to any thread's bc.synchronize()
};

Flag* new_flag(const Target& target);
Flag* thread_flag(const Target& target);
// From now on the calling thread hears of `flag`.
void watch(Flag* flag);

// Each of these clears what it raises.
void raise_fault(Fault& fault);
void raise_watched();

void bind_faults(nb::module_& module);

}  // namespace bc
