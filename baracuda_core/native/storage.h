// The memory behind the core's own tensors, and the order of work on it across streams.
// Everything here runs under the GIL, except ~Storage and `take_back`, which run on any thread.
#pragma once

#include <memory>
#include <vector>

#include "producer.h"

namespace bc {

// The stream of the thread's `with bc.stream(...)`, or null.
extern thread_local Stream thread_stream;
// The library whose current stream this thread's calls last took, or null.
extern thread_local const Producer* thread_lender;

// The target of a CUDA device, which Python opens at first use.
const Target& cuda_target(int ordinal);

// A point in a stream's work. It holds an event, since the stream may be destroyed before the mark
// is used. The legacy stream cannot be, so its marks need none and stand for all its work so far.
struct Mark {
  Stream stream = nullptr;
  uint64_t thread = 0;  // whose per-thread stream it is
  std::shared_ptr<void> event;

  static Mark record(const Target& target, Stream stream, bool need_event = false);
  // `other` as the calling thread means it.
  bool is_on(Stream other) const;
  // Makes later work on `waiter` follow this mark.
  void precede(const Target& target, Stream waiter) const;
};

// Makes later work on `waiter` follow what `stream` has so far.
void follow(const Target& target, Stream waiter, Stream stream);

class Storage {
 public:
  // Fresh memory, for use on `stream`.
  Storage(DLDevice device, size_t bytes, Stream stream);
  // Another library's memory, valid while `owner` lives.
  Storage(DLDevice device, nb::object owner, const Producer& lender);
  Storage(const Storage&) = delete;
  ~Storage();

  char* data() const { return data_; }
  const Producer* lender() const { return lender_; }
  void tell_of_write() const;

  // Orders a read on `stream` after the last write, and a write after every use.
  void acquire(Stream stream, bool write);
  void note_use(const Mark& mark, bool write);

  // An export's consumer may read and write on `stream` until the memory is taken back. `keeper`
  // keeps the stream alive so long. Returns the stream to take it back from.
  Stream lend(Stream stream, nb::object keeper);
  // False if a capture is in the way.
  bool take_back(Stream stream);

 private:
  struct Borrower {
    Stream stream;
    int exports;
    PyObject* keeper;
    Mark left;  // when the last export ended
  };

  char* data_ = nullptr;
  PyObject* owner_ = nullptr;
  const Producer* lender_ = nullptr;
  const Target* target_ = nullptr;
  int ordinal_ = 0;
  Mark written_;
  std::vector<Mark> uses_;           // the latest on each stream
  std::vector<Borrower> borrowers_;  // one a stream
};

}  // namespace bc
