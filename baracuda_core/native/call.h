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
  Call(int64_t function, std::span<PyObject* const> arguments);

  void add(nb::handle value, Keying keying, int parameter);
  // Call once the tensors are read. Those from `first_out` on were given as out=. `mutates` has a
  // flag for each parameter, or is empty.
  nb::object key(size_t first_out, const std::vector<bool>& mutates);
  // The tensors as Python's planner takes them.
  nb::list descriptions(size_t first_out) const;
  // The tensor arguments come first, then the results.
  nb::handle slot(size_t index) const {
    return index < parameters.size() ? tensors[index].object : results[index - parameters.size()];
  }

 private:
  // Calls with few tensors never reach the heap.
  alignas(16) char arena_[8192];
  std::pmr::monotonic_buffer_resource memory_{arena_, sizeof arena_};

 public:
  std::span<PyObject* const> arguments;
  std::pmr::vector<Operand> tensors{&memory_};
  std::pmr::vector<int> parameters{&memory_};  // of each tensor argument
  std::pmr::vector<Number> numbers{&memory_};
  std::pmr::vector<nb::object> number_objects{&memory_};
  std::pmr::vector<nb::object> results{&memory_};
  std::pmr::vector<char*> addresses{&memory_};

 private:
  // A tensor among several whose extents overlap, one of which is written.
  struct Member {
    int64_t tensor, group;
    int64_t uniform;  // all are the very same elements, and one alone is an out=
    int64_t offset;   // in bytes within the group, where the planner must look closer; else -1
  };
  void find_overlaps(size_t first_out, const std::vector<bool>& mutates);
  void add_number(nb::handle value, Keying keying);

  std::pmr::vector<Member> members_{&memory_};  // group by group
  std::pmr::vector<int64_t> words_{&memory_};
  std::pmr::vector<nb::handle> objects_{&memory_};  // compared by Python
};

}  // namespace bc
