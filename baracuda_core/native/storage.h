// The memory behind the core's own tensors, and the order of work on it across streams.
// Everything here runs under the GIL, except ~Storage, which may run on any thread.
#pragma once

#include <dlpack.h>

#include <memory>
#include <vector>

#include "driver.h"
#include "error.h"

namespace bc {

// The target of a CUDA device, which Python opens at first use.
const Target& cuda_target(int ordinal);

// A point in a stream's work. It holds an event, since the stream may be destroyed before the mark
// is used. The legacy stream cannot be, so its marks need none and stand for all its work so far.
struct Mark {
  Stream stream = nullptr;
  std::shared_ptr<void> event;

  static Mark record(const Target& target, Stream stream, bool need_event = false);
  // Makes later work on `waiter` follow this mark.
  void precede(const Target& target, Stream waiter) const;
};

class Storage {
 public:
  // Fresh memory, for use on `stream`.
  Storage(DLDevice device, size_t bytes, Stream stream);
  // Another library's memory, valid while `owner` lives.
  Storage(DLDevice device, nb::object owner);
  Storage(const Storage&) = delete;
  ~Storage();

  char* data() const { return data_; }
  bool foreign() const { return owner_; }

  // Orders a read on `stream` after the last write, and a write after every use.
  void acquire(Stream stream, bool write) const;
  void note_use(const Mark& mark, bool write);

 private:
  char* data_ = nullptr;
  PyObject* owner_ = nullptr;
  const Target* target_ = nullptr;
  Mark written_;
  std::vector<Mark> uses_;  // the latest on each stream
};

// Keeps objects alive until the work before `mark` is done, or for as long as `graph` lives.
void hold_until(const Target& target, const Mark& mark, nb::object objects);
void hold_for_graph(const Target& target, void* graph, nb::object objects);
// Lets go of those whose work has ended.
void release_finished();

}  // namespace bc
