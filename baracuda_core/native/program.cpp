#include "program.h"

#include <alloca.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "faults.h"
#include "release.h"

using namespace nb::literals;

namespace bc {
namespace {

constexpr size_t kMaxWords = 32;

template <class... T>
void put(char* at, T... values) {
  ((std::memcpy(at, &values, sizeof values), at += sizeof values), ...);
}

// Both x86-64 and AArch64 let a caller pass more integer arguments than the callee reads.
template <size_t... I>
int call_with_words(void* function, const uint64_t* words, std::index_sequence<I...>) {
  return reinterpret_cast<int (*)(decltype(uint64_t{I})...)>(function)(words[I]...);
}

// As backends/tensor_map.py packs it.
struct TensorMapDescription {
  void* address;
  uint64_t sizes[4], strides[3];
  uint32_t box[4];
  int type, swizzle;
};

void encode_tensor_map(char* at, const Driver& driver) {
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1};
  constexpr int kNoInterleave = 0, kPromote256Bytes = 3, kZerosOutside = 0;
  TensorMapDescription of;
  std::memcpy(&of, at, sizeof of);
  alignas(128) char map[128];
  driver.check(driver.encode_tensor_map(map, of.type, 4, of.address, of.sizes, of.strides, of.box,
                                        kEveryElement, kNoInterleave, of.swizzle, kPromote256Bytes,
                                        kZerosOutside),
               "encoding a tensor map");
  std::memcpy(at, map, sizeof map);
}

void execute(const Launch& step, const Target& target, const Frame& frame) {
  auto* bytes = static_cast<char*>(alloca(step.arguments.bytes.size()));
  auto* parameters = static_cast<void**>(alloca(step.offsets.size() * sizeof(void*)));
  step.arguments.fill(bytes, target, frame);
  for (size_t i = 0; i < step.offsets.size(); ++i) parameters[i] = bytes + step.offsets[i];
  LaunchConfig config = step.config;
  config.stream = frame.stream;
  config.attributes = step.attributes.data();
  config.attribute_count = step.attributes.size();
  if (int status = target.driver.launch(&config, step.function, parameters, nullptr))
    target.driver.check(status, "launching " + step.name);
}

void execute(const LibraryCalls& step, const Target& target, const Frame& frame) {
  if (void* graph = step.code.is_none() ? nullptr : target.capturing(frame.stream)) {
    nb::gil_scoped_acquire gil;
    hold_for_graph(target, graph, step.code);
  }
  std::unique_lock<std::mutex> lock;
  if (step.mutex) lock = std::unique_lock(*step.mutex);
  for (const auto& call : step.calls) {
    std::vector<uint64_t> words(kMaxWords + call.arguments.bytes.size() / 8);
    call.arguments.fill(reinterpret_cast<char*>(words.data()), target, frame);
    if (int status =
            call_with_words(call.function, words.data(), std::make_index_sequence<kMaxWords>()))
      throw backend_error(call.name + " failed with status " + std::to_string(status));
  }
}

// The frame as Python takes it, made once: a plan may have as many callbacks as slots.
class Callbacks {
 public:
  ~Callbacks() { release_anywhere(arguments_); }

  void execute(const Callback& step, const Frame& frame) {
    nb::gil_scoped_acquire gil;
    if (!arguments_) {
      nb::list addresses, numbers;
      for (char* address : frame.addresses) addresses.append(reinterpret_cast<uintptr_t>(address));
      for (const Number& n : frame.numbers)
        numbers.append(nb::make_tuple(n.integer, n.real, n.imaginary));
      auto stream = reinterpret_cast<uintptr_t>(frame.stream);
      arguments_ = nb::make_tuple(addresses, numbers, stream).release().ptr();
    }
    checked(PyObject_CallObject(step.function.ptr(), arguments_));
  }

 private:
  PyObject* arguments_ = nullptr;
};

Arguments to_arguments(const nb::bytes& bytes, nb::handle holes) {
  Arguments arguments{std::string(bytes.c_str(), bytes.size()), {}};
  for (nb::handle hole : holes) {
    auto [at, kind, index, offset] = nb::cast<std::tuple<size_t, int, int64_t, int64_t>>(hole);
    arguments.holes.push_back({at, static_cast<Arguments::Kind>(kind), index, offset});
  }
  return arguments;
}

void add_launch(Program& program, std::string name, uintptr_t function,
                std::array<unsigned, 3> grid, std::array<unsigned, 3> block, unsigned shared_bytes,
                const std::vector<std::array<unsigned, 4>>& attributes, const nb::bytes& bytes,
                nb::handle holes, std::vector<size_t> offsets) {
  Launch step{std::move(name),
              reinterpret_cast<void*>(function),
              {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes},
              {},
              to_arguments(bytes, holes),
              std::move(offsets)};
  program.needs_flag |=
      !program.target->fault &&
      std::ranges::count(step.arguments.holes, Arguments::kFault, &Arguments::Hole::kind);
  for (auto [id, x, y, z] : attributes)
    step.attributes.push_back({static_cast<int>(id), {x, y, z}});
  program.steps.emplace_back(std::move(step));
}

void add_calls(Program& program, nb::handle calls, std::mutex* mutex, nb::object code) {
  LibraryCalls step{{}, mutex, std::move(code)};
  for (nb::handle call : calls) {
    auto words = nb::cast<size_t>(call[2]);
    if (words > kMaxWords) throw value_error("a library call takes at most 32 arguments");
    step.calls.push_back({nb::cast<std::string>(call[0]),
                          reinterpret_cast<void*>(nb::cast<uintptr_t>(call[1])), words,
                          to_arguments(nb::cast<nb::bytes>(call[3]), call[4])});
  }
  program.steps.emplace_back(std::move(step));
}

}  // namespace

Number Number::from(nb::handle value) {
  if (PyLong_Check(value.ptr())) {
    int overflow;
    int64_t whole = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (!overflow) return {whole, static_cast<double>(whole), 0};
    uint64_t large = PyLong_AsUnsignedLongLong(value.ptr());
    if (PyErr_Occurred()) {
      PyErr_Clear();
      throw value_error("does not fit in 64 bits");
    }
    return {static_cast<int64_t>(large), static_cast<double>(large), 0};
  }
  Py_complex z = PyFloat_Check(value.ptr()) ? Py_complex{PyFloat_AS_DOUBLE(value.ptr()), 0}
                                            : PyComplex_AsCComplex(value.ptr());
  return {std::abs(z.real) < 0x1p63 ? static_cast<int64_t>(z.real) : INT64_MIN, z.real, z.imag};
}

uintptr_t PerStream::get(Stream stream) {
  {
    std::lock_guard lock(mutex_);
    for (auto [known, value] : values_)
      if (known == stream) return value;
  }
  nb::gil_scoped_acquire gil;
  auto value = nb::cast<uintptr_t>(create_(reinterpret_cast<uintptr_t>(stream)));
  std::lock_guard lock(mutex_);
  values_.emplace_back(stream, value);
  return value;
}

void Arguments::fill(char* copy, const Target& target, const Frame& frame) const {
  std::memcpy(copy, bytes.data(), bytes.size());
  for (const auto& [at, kind, index, offset] : holes) {
    char* hole = copy + at;
    const Number* n = kind >= kI64 ? &frame.numbers[index] : nullptr;
    switch (kind) {
      case kAddress: put(hole, frame.addresses[index] + offset); break;
      case kStream: put(hole, frame.stream); break;
      case kPerStream: put(hole, reinterpret_cast<PerStream*>(index)->get(frame.stream)); break;
      case kOwnData: put(hole, copy + offset); break;
      case kLoaded: put(hole, *reinterpret_cast<void**>(index)); break;
      case kFault: put(hole, frame.fault); break;
      case kTensorMap: encode_tensor_map(hole, target.driver); break;
      case kI64: put(hole, n->integer); break;
      case kF32: put(hole, static_cast<float>(n->real)); break;
      case kF64: put(hole, n->real); break;
      case kC64: put(hole, static_cast<float>(n->real), static_cast<float>(n->imaginary)); break;
      case kC128: put(hole, n->real, n->imaginary); break;
    }
  }
}

void Program::run(Frame frame) const {
  if (target && target->fault) frame.fault = target->fault;
  ContextScope context(target);
  Callbacks callbacks;
  for (const auto& step : steps) {
    if (auto* launch = std::get_if<Launch>(&step))
      execute(*launch, *target, frame);
    else if (auto* calls = std::get_if<LibraryCalls>(&step))
      execute(*calls, *target, frame);
    else
      callbacks.execute(std::get<Callback>(step), frame);
  }
  if (!synchronous || !frame.fault || !frame.fault->code) return;
  nb::gil_scoped_acquire gil;
  raise_fault(*frame.fault);
}

void bind_program(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def("__init__", [](Target* self, const std::string& library, uintptr_t context,
                          uintptr_t pool, uintptr_t own_stream, uintptr_t fault) {
        new (self)
            Target{Driver(library), reinterpret_cast<void*>(context), reinterpret_cast<void*>(pool),
                   reinterpret_cast<Stream>(own_stream), reinterpret_cast<Fault*>(fault)};
      });
  nb::class_<std::mutex>(module, "Mutex").def(nb::init<>());
  nb::class_<PerStream>(module, "PerStream")
      .def(nb::init<nb::object>())
      .def_prop_ro("address", [](PerStream& self) { return reinterpret_cast<uintptr_t>(&self); });
  nb::class_<Program>(module, "Program")
      .def(
          "__init__",
          [](Program* self, const Target* target, nb::object resources, bool synchronous) {
            new (self) Program{target, {}, std::move(resources), synchronous};
          },
          "target"_a.none(), "resources"_a, "synchronous"_a)
      .def("rehearse",
           [](const Program& self, const std::vector<uintptr_t>& slots, size_t numbers,
              uintptr_t stream) {
             std::vector<char*> addresses;
             for (uintptr_t address : slots) addresses.push_back(reinterpret_cast<char*>(address));
             std::vector<Number> ones(numbers, {1, 1, 0});
             // Nobody is to hear of what a kernel makes of scratch data.
             static Flag* unheard = nullptr;
             if (self.needs_flag && !unheard)
               (unheard = new_flag(*self.target))->thread = UINT64_MAX;
             nb::gil_scoped_release released;
             self.run({addresses, ones, to_stream(stream), self.needs_flag ? unheard : nullptr});
           })
      .def_ro("can_fault", &Program::needs_flag)
      .def("add_launch", add_launch)
      .def("add_calls", add_calls, "calls"_a, "mutex"_a.none(), "code"_a.none())
      .def("add_callback",
           [](Program& self, nb::object function) { self.steps.emplace_back(Callback{function}); });
}

}  // namespace bc
