// The arguments of one call, sorted into tensors, runtime numbers and the plan's key.
#pragma once

#include <memory_resource>

#include "operand.h"
#include "program.h"

namespace bc {

// How a parameter's value enters the key. The order is shared with catalog/signature.py.
enum class Keying {
  kStatic,   // by value
  kRuntime,  // tensors by layout, numbers by type
  kMixed,    // tensors by layout, anything else by value
};

class Call {
 public:
  explicit Call(int64_t function);

  void add(nb::handle value, Keying keying, int parameter);
  // Call once the tensors are read. Those from `first_out` on were given as out=.
  nb::object key(size_t first_out);
  // The tensors as Python's planner takes them.
  nb::list descriptions(size_t first_out) const;

 private:
  // Calls with few tensors never reach the heap.
  alignas(16) char arena_[8192];
  std::pmr::monotonic_buffer_resource memory_{arena_, sizeof arena_};

 public:
  std::pmr::vector<Operand> tensors{&memory_};
  std::pmr::vector<int> parameters{&memory_};  // of each tensor
  std::pmr::vector<Number> numbers{&memory_};
  std::pmr::vector<nb::object> results{&memory_};
  std::pmr::vector<char*> addresses{&memory_};

 private:
  static constexpr int64_t kDisjoint = -1, kPartial = -2;
  // The first tensor that an out= tensor coincides with, kDisjoint or kPartial.
  int64_t alias(size_t out, size_t first_out) const;
  void add_number(nb::handle value, Keying keying);

  std::pmr::vector<int64_t> words_{&memory_};
  std::pmr::vector<nb::handle> objects_{&memory_};  // compared by Python
};

}  // namespace bc
