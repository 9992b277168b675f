#include "driver.h"

#include <dlfcn.h>

#include <atomic>

#include "error.h"

namespace bc {

Driver::Driver(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (!handle) throw backend_error(std::string("cannot load the CUDA driver: ") + dlerror());
#define X(name, symbol, ...) name = reinterpret_cast<decltype(name)>(dlsym(handle, #symbol));
  BC_DRIVER_FUNCTIONS(X)
#undef X
  if (!launch) throw backend_error(library + " is older than CUDA 12; update the NVIDIA driver");
}

void Driver::check(int status, const std::string& action) const {
  if (!status) return;
  constexpr int kOutOfMemory = 2;
  const char* text = nullptr;
  error_string(status, &text);
  std::string message =
      action + " failed: " + (text ? text : "unknown") + " (" + std::to_string(status) + ")";
  throw status == kOutOfMemory ? memory_error(message) : backend_error(message);
}

void* Target::capturing(Stream stream) const {
  if (stream == kLegacyStream) return nullptr;
  int status = 0;
  void* graph = nullptr;
  driver.check(driver.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr),
               "querying the stream");
  return status ? graph : nullptr;
}

bool Target::disturbs_capture(Stream stream) const {
  constexpr int kCaptureImplicit = 906;
  int status = 0;
  return driver.is_capturing(stream, &status) == kCaptureImplicit || status;
}

uint64_t thread_number() {
  static std::atomic<uint64_t> count;
  thread_local uint64_t number = ++count;
  return number;
}

ContextScope::ContextScope(const Target* target) : target_(target) {
  if (!target || !target->context) return;
  void* current = nullptr;
  target->driver.get_context(&current);
  if (current == target->context) return;
  target->driver.set_context(target->context);
  previous_ = current;
}

ContextScope::~ContextScope() {
  if (previous_) target_->driver.set_context(previous_);
}

}  // namespace bc
