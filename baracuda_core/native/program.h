// The executor. A program is a plan's steps, with holes for what changes from call to call.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <variant>
#include <vector>

#include "driver.h"
#include "error.h"

namespace bc {

// A runtime parameter, in each form that a step may ask for.
struct Number {
  int64_t integer;
  double real, imaginary;

  // `value` is a bool, int, float or complex.
  static Number from(nb::handle value);
};

struct Frame {
  std::span<char* const> addresses;  // one a slot
  std::span<const Number> numbers;
  Stream stream;
  Fault* fault;  // where kernels report bad data
};

// A value that exists once for each stream, such as a library handle.
class PerStream {
 public:
  explicit PerStream(nb::object create) : create_(std::move(create)) {}
  uintptr_t get(Stream stream);

 private:
  nb::object create_;
  std::mutex mutex_;
  std::vector<std::pair<Stream, uintptr_t>> values_;
};

// Argument bytes in C layout.
struct Arguments {
  // The order is shared with backends/arguments.py.
  enum Kind {
    kAddress,
    kStream,
    kPerStream,
    kOwnData,
    kLoaded,
    kFault,
    kTensorMap,  // in place of its description, whose own hole comes first
    kI64,
    kF32,
    kF64,
    kC64,
    kC128
  };
  struct Hole {
    size_t at;
    Kind kind;
    int64_t index, offset;
  };
  std::string bytes;
  std::vector<Hole> holes;

  void fill(char* copy, const Target& target, const Frame& frame) const;
};

struct Launch {
  std::string name;
  void* function;
  LaunchConfig config;
  std::vector<LaunchAttribute> attributes;
  Arguments arguments;
  std::vector<size_t> offsets;  // of each parameter
};

// Calls of C functions that take integers and pointers, and return 0 for success.
struct LibraryCalls {
  struct Call {
    std::string name;
    void* function;
    size_t words;
    Arguments arguments;
  };
  std::vector<Call> calls;
  std::mutex* mutex;  // guards a library object that the calls first configure, then use
  nb::object code;    // None, or the owner of the kernels that they launch
};

struct Callback {
  nb::object function;  // (addresses, numbers, stream)
};

struct Program {
  const Target* target;  // null on the CPU
  std::vector<std::variant<Launch, LibraryCalls, Callback>> steps;
  nb::object resources;     // what the steps point to
  bool synchronous;         // the work is done, and faults are known, when run returns
  bool needs_flag = false;  // a kernel can fault, and the target has no flag of its own

  // Call without the GIL.
  void run(Frame frame) const;
};

void bind_program(nb::module_& module);

}  // namespace bc
