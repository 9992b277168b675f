#include <xla/ffi/api/ffi.h>

#include <cstring>
#include <map>
#include <unordered_map>

#include "cache.h"
#include "dispatch.h"
#include "faults.h"
#include "layout.h"
#include "program.h"

namespace ffi = xla::ffi;

namespace bc {
namespace {

// A custom call's text names the op, its parameters and its buffers' shapes, so it is the key.
struct Prepared {
  PyObject* owner;
  const Program* program;
  std::vector<Number> numbers;
  std::vector<size_t> written;  // the operands whose new values are the last results
  bool waits;                   // for its kernels, so that a fault fails this very computation
  ~Prepared() { release_anywhere(owner); }
};

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
using Plans = std::unordered_map<std::string, std::shared_ptr<Prepared>, TextHash, std::equal_to<>>;

auto& mutex = *new std::mutex;
auto& plans_by_device = *new std::map<int, Plans>;
nb::handle resolve;  // (text, ordinal) -> (Program, numbers, waits, written)

std::shared_ptr<Prepared> prepare(std::string_view text, int ordinal) {
  {
    std::lock_guard lock(mutex);
    Plans& plans = plans_by_device[ordinal];
    if (auto found = plans.find(text); found != plans.end()) return found->second;
  }
  nb::gil_scoped_acquire gil;
  nb::object resolved = resolve(nb::str(text.data(), text.size()), ordinal);
  auto prepared = std::make_shared<Prepared>();
  prepared->program = nb::cast<const Program*>(resolved[0]);
  for (nb::handle number : resolved[1]) prepared->numbers.push_back(Number::from(number));
  for (nb::handle slot : resolved[3]) prepared->written.push_back(nb::cast<size_t>(slot));
  prepared->waits = prepared->program->needs_flag && nb::cast<bool>(resolved[2]);
  prepared->owner = resolved.release().ptr();

  Plans evicted;  // dropped after the lock, since that runs Python code
  std::lock_guard lock(mutex);
  Plans& plans = plans_by_device[ordinal];
  if (plans.size() >= 2 * PlanCache::kGeneration) evicted.swap(plans);
  plans.emplace(text, prepared);
  return prepared;
}

// XLA does not say whose computation this is. Unless it waits, a fault is left to bc.synchronize().
void run(const Prepared& prepared, std::span<char* const> addresses, Stream stream) {
  const Program& program = *prepared.program;
  thread_local Flag* flags[2];
  Flag*& flag = flags[prepared.waits];
  if (program.needs_flag && !flag) {
    nb::gil_scoped_acquire gil;
    flag = new_flag(*program.target);
    flag->thread = prepared.waits ? thread_number() : 0;
  }
  program.run({addresses, prepared.numbers, stream, program.needs_flag ? flag : nullptr});
  if (!prepared.waits) return;
  const Driver& driver = program.target->driver;
  driver.check(driver.synchronize(stream), "waiting for a kernel");
  if (!flag->code) return;
  nb::gil_scoped_acquire gil;
  raise_fault(*flag);
}

// A mutated operand is aliased to its result. But in a loop XLA may hand over a slice of the loop's
// input and one of its output, so the call works on the result's buffer, after a copy if they
// differ.
void move_to_results(const Prepared& prepared, ffi::RemainingArgs arguments,
                     std::span<char*> addresses, Stream stream) {
  const Target* target = prepared.program->target;
  auto result = addresses.end() - prepared.written.size();
  for (size_t slot : prepared.written) {
    char *from = addresses[slot], *to = addresses[slot] = *result++;
    const size_t bytes = arguments.get<ffi::AnyBuffer>(slot)->size_bytes();
    if (from == to || !bytes) continue;
    if (target) {
      ContextScope context(target);
      target->driver.check(target->driver.copy(to, from, bytes, stream), "copying an operand");
    } else {
      std::memcpy(to, from, bytes);
    }
  }
}

ffi::Error execute(Stream stream, int ordinal, ffi::RemainingArgs arguments,
                   ffi::RemainingRets results, std::string_view text) {
  try {
    std::vector<char*> addresses;
    addresses.reserve(arguments.size() + results.size());
    auto add = [&](const ffi::AnyBuffer& buffer) {
      addresses.push_back(static_cast<char*>(buffer.untyped_data()));
      if (ordinal >= 0 && reinterpret_cast<uintptr_t>(addresses.back()) % kVectorBytes)
        throw value_error("XLA passed a buffer that is not 16-byte aligned");
    };
    for (size_t i = 0; i < arguments.size(); ++i) add(*arguments.get<ffi::AnyBuffer>(i));
    for (size_t i = 0; i < results.size(); ++i) add(**results.get<ffi::AnyBuffer>(i));
    const auto prepared = prepare(text, ordinal);
    move_to_results(*prepared, arguments, addresses, stream);
    run(*prepared, addresses, stream);
    return ffi::Error::Success();
  } catch (nb::python_error& error) {
    nb::gil_scoped_acquire gil;
    return ffi::Error::InvalidArgument(nb::repr(error.value()).c_str());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error on_cpu(ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view text) {
  return execute(nullptr, -1, arguments, results, text);
}

XLA_FFI_DEFINE_HANDLER(
    kCpuHandler, on_cpu,
    ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("call"));

auto on_cuda() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<Stream>>()
      .Ctx<ffi::DeviceOrdinal>()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("call");
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, execute, on_cuda());
// XLA captures this one's stream into a command buffer, and replays that without calling it.
XLA_FFI_DEFINE_HANDLER(kCapturedHandler, execute, on_cuda(), {ffi::Traits::kCmdBufferCompatible});

}  // namespace

void clear_xla_plans() {
  std::map<int, Plans> evicted;
  std::lock_guard lock(mutex);
  evicted.swap(plans_by_device);
}

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", [](nb::object resolver) {
    resolve = resolver.release();
    return nb::make_tuple(nb::capsule(reinterpret_cast<void*>(kCpuHandler)),
                          nb::capsule(reinterpret_cast<void*>(kCudaHandler)),
                          nb::capsule(reinterpret_cast<void*>(kCapturedHandler)));
  });
}

}  // namespace bc
