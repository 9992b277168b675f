#include <xla/ffi/api/ffi.h>

#include <map>
#include <unordered_map>

#include "cache.h"
#include "dispatch.h"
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
  ~Prepared() { release_anywhere(owner); }
};

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
using Plans = std::unordered_map<std::string, std::shared_ptr<Prepared>, TextHash, std::equal_to<>>;

auto& mutex = *new std::mutex;
auto& plans_by_device = *new std::map<int, Plans>;
nb::handle resolve;  // (text, ordinal) -> (Program, numbers)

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
  prepared->owner = resolved.release().ptr();

  Plans evicted;  // dropped after the lock, since that runs Python code
  std::lock_guard lock(mutex);
  Plans& plans = plans_by_device[ordinal];
  if (plans.size() >= 2 * PlanCache::kGeneration) evicted.swap(plans);
  plans.emplace(text, prepared);
  return prepared;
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
    auto prepared = prepare(text, ordinal);
    prepared->program->run({addresses, prepared->numbers, stream});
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

XLA_FFI_DEFINE_HANDLER(kCudaHandler, execute,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<Stream>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("call"));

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
                          nb::capsule(reinterpret_cast<void*>(kCudaHandler)));
  });
}

}  // namespace bc
