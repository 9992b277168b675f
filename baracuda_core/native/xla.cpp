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

// A custom call's text names the op, its parameters and its buffers' shapes, so it is the key. One
// that starts with '?' leaves the shapes to the buffers.
struct Prepared {
  PyObject* owner;
  const Program* program;
  std::vector<Number> numbers;
  std::vector<size_t> written;  // the operands whose new values are the last results
  bool waits;                   // for its kernels, so that a fault fails this very computation
  size_t scratch_bytes;         // of a workspace that XLA did not plan for
  nb::handle on_failure;        // None, or (error, stream, [(address, bytes) of each result])
  ~Prepared() { release_anywhere(owner); }
};

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
using Plans = std::unordered_map<std::string, std::shared_ptr<Prepared>, TextHash, std::equal_to<>>;

auto& mutex = *new std::mutex;
auto& plans_by_device = *new std::map<int, Plans>;
nb::handle
    resolve;  // (text, ordinal) -> (Program, numbers, waits, written, scratch_bytes, on_failure)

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
  prepared->scratch_bytes = nb::cast<size_t>(resolved[4]);
  prepared->on_failure = nb::object(resolved[5]);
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

void copy(const Target* target, void* to, const void* from, size_t bytes, Stream stream) {
  if (from == to || !bytes) return;
  if (target) {
    ContextScope context(target);
    target->driver.check(target->driver.copy(to, from, bytes, stream), "copying an operand");
  } else {
    std::memcpy(to, from, bytes);
  }
}

// A mutated operand is aliased to its result. But in a loop XLA may hand over a slice of the loop's
// input and one of its output, so the call works on the result's buffer, after a copy if they
// differ.
void move_to_results(const Prepared& prepared, ffi::RemainingArgs arguments,
                     std::span<char*> addresses, Stream stream) {
  auto result = addresses.end() - prepared.written.size();
  for (size_t slot : prepared.written) {
    char *from = addresses[slot], *to = addresses[slot] = *result++;
    copy(prepared.program->target, to, from, arguments.get<ffi::AnyBuffer>(slot)->size_bytes(),
         stream);
  }
}

// The computation goes on whatever the call raises. Its `status` is 0 unless `on_failure` writes.
void run_guarded(const Prepared& prepared, std::span<char* const> addresses, char* status,
                 ffi::RemainingRets results, Stream stream) {
  static constexpr int32_t kFine = 0;
  try {
    copy(prepared.program->target, status, &kFine, sizeof kFine, stream);
    run(prepared, addresses, stream);
  } catch (nb::python_error& error) {
    nb::gil_scoped_acquire gil;
    nb::list extents;
    for (size_t i = 0; i < results.size(); ++i) {
      const ffi::AnyBuffer buffer = **results.get<ffi::AnyBuffer>(i);
      extents.append(
          nb::make_tuple(reinterpret_cast<uintptr_t>(buffer.untyped_data()), buffer.size_bytes()));
    }
    prepared.on_failure(error.value(), reinterpret_cast<uintptr_t>(stream), extents);
  }
}

// `allocate` gives memory that lasts for the work of this call, or null.
ffi::Error execute(Stream stream, int ordinal, ffi::RemainingArgs arguments,
                   ffi::RemainingRets results, std::string_view text, auto allocate) {
  try {
    const bool is_late = text.starts_with('?');
    std::string key(is_late ? text.substr(1) : "");
    std::vector<char*> addresses;
    addresses.reserve(arguments.size() + results.size());
    auto add = [&](const ffi::AnyBuffer& buffer) {
      addresses.push_back(static_cast<char*>(buffer.untyped_data()));
      if (ordinal >= 0 && reinterpret_cast<uintptr_t>(addresses.back()) % kVectorBytes)
        throw value_error("XLA passed a buffer that is not 16-byte aligned");
      if (!is_late) return;
      key += ",[";
      for (int64_t size : buffer.dimensions()) key += std::to_string(size) + ",";
      key += "]";
    };
    for (size_t i = 0; i < arguments.size(); ++i) add(*arguments.get<ffi::AnyBuffer>(i));
    for (size_t i = 0; i < results.size(); ++i) add(**results.get<ffi::AnyBuffer>(i));
    const auto prepared = prepare(is_late ? key : text, ordinal);
    move_to_results(*prepared, arguments, addresses, stream);
    // The result before the mutated ones: a late call's workspace, or a guarded one's status.
    auto extra = [&]() -> char*& { return addresses.end()[-1 - std::ssize(prepared->written)]; };
    if (const size_t bytes = prepared->scratch_bytes; bytes && !(extra() = allocate(bytes)))
      throw memory_error("no memory for " + std::to_string(bytes) + " bytes of workspace");
    if (prepared->on_failure.is_none())
      run(*prepared, addresses, stream);
    else
      run_guarded(*prepared, addresses, extra(), results, stream);
    return ffi::Error::Success();
  } catch (nb::python_error& error) {
    nb::gil_scoped_acquire gil;
    return ffi::Error::InvalidArgument(nb::repr(error.value()).c_str());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error on_cpu(ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view text) {
  std::unique_ptr<char[]> scratch;
  return execute(nullptr, -1, arguments, results, text, [&](size_t bytes) {
    scratch.reset(new char[bytes]);
    return scratch.get();
  });
}

ffi::Error on_cuda(Stream stream, int ordinal, ffi::ScratchAllocator scratch,
                   ffi::RemainingArgs arguments, ffi::RemainingRets results,
                   std::string_view text) {
  return execute(stream, ordinal, arguments, results, text, [&](size_t bytes) {
    return static_cast<char*>(scratch.Allocate(bytes, kVectorBytes).value_or(nullptr));
  });
}

XLA_FFI_DEFINE_HANDLER(
    kCpuHandler, on_cpu,
    ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("call"));

auto cuda_binding() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<Stream>>()
      .Ctx<ffi::DeviceOrdinal>()
      .Ctx<ffi::ScratchAllocator>()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("call");
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, on_cuda, cuda_binding());
// XLA captures this one's stream into a command buffer, and replays that without calling it.
XLA_FFI_DEFINE_HANDLER(kCapturedHandler, on_cuda, cuda_binding(),
                       {ffi::Traits::kCmdBufferCompatible});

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
