// The order of the core's work among streams, for one call or for the replay of many.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "faults.h"
#include "operand.h"

namespace bc {

// One piece of work on a stream. Each tensor is named before it is launched, and `finish` after.
class Ordered {
 public:
  Ordered(const Target& target, Stream stream) : target_(target), stream_(stream) {}

  // `storage` is null for a tensor that is not wrapped, and `theirs` for one of our own.
  void uses(Storage* storage, Stream theirs, bool write);
  // `held` is kept alive until the work is done.
  void finish(nb::list held);

 private:
  template <class T>
  struct Use {
    T of;
    bool write;
  };
  const Target& target_;
  Stream stream_;
  alignas(16) char arena_[512];
  std::pmr::monotonic_buffer_resource memory_{arena_, sizeof arena_};
  std::pmr::vector<Use<Storage*>> storages_{&memory_};
  std::pmr::vector<Use<Stream>> lenders_{&memory_};
};

// What the calls of a bc.Graph read and write.
class Recording {
 public:
  explicit Recording(int ordinal) : ordinal_(ordinal) {}

  static thread_local Recording* active;

  // A tensor is `fresh` if the recorded call made it.
  void add(const Operand& tensor, bool write, bool fresh);
  Flag* flag();
  void replay(uintptr_t executable);
  // Whether the calls read, and whether they write, memory from before them that `array` reaches.
  std::pair<bool, bool> use_of(const Array& array) const;

 private:
  struct Entry {
    std::shared_ptr<Storage> storage;
    char *low, *high;
    bool written, fresh;
  };
  int ordinal_;
  Flag* flag_ = nullptr;
  std::vector<Entry> entries_;
  std::unordered_map<const void*, size_t> places_;  // by storage, or by a foreign tensor's owner
};

void bind_ordering(nb::module_& module);

}  // namespace bc
