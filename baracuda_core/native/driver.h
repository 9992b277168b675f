// The part of the CUDA driver API that running a plan needs, bound with dlopen at first use, so
// that building takes no toolkit and importing takes no driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace bc {

using Stream = void*;
// CU_STREAM_LEGACY, which is also DLPack's name for the default stream.
inline const Stream kLegacyStream = reinterpret_cast<Stream>(1);
// CU_STREAM_PER_THREAD, which names another stream in each thread.
inline const Stream kPerThreadStream = reinterpret_cast<Stream>(2);
inline Stream to_stream(uintptr_t handle) {
  return handle ? reinterpret_cast<Stream>(handle) : kLegacyStream;
}

// From 1 on, and never that of a thread that has ended.
uint64_t thread_number();

struct LaunchAttribute {  // CUlaunchAttribute
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {  // CUlaunchConfig
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// name, exported symbol, parameters
#define BC_DRIVER_FUNCTIONS(X)                                                                  \
  X(error_string, cuGetErrorString, int, const char**)                                          \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, void*, void**, void**)                       \
  X(encode_tensor_map, cuTensorMapEncodeTiled, void*, int, uint32_t, void*, const uint64_t*,    \
    const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)                      \
  X(get_context, cuCtxGetCurrent, void**)                                                       \
  X(set_context, cuCtxSetCurrent, void*)                                                        \
  X(synchronize, cuStreamSynchronize, Stream)                                                   \
  X(wait, cuStreamWaitEvent, Stream, void*, unsigned)                                           \
  X(capture_info, cuStreamGetCaptureInfo_v2, Stream, int*, uint64_t*, void**, void*, size_t*)   \
  X(is_capturing, cuStreamIsCapturing, Stream, int*)                                            \
  X(launch_graph, cuGraphLaunch, void*, Stream)                                                 \
  X(allocate_host, cuMemHostAlloc, void**, size_t, unsigned)                                    \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                             \
  X(create_event, cuEventCreate, void**, unsigned)                                              \
  X(destroy_event, cuEventDestroy_v2, void*)                                                    \
  X(record, cuEventRecord, void*, Stream)                                                       \
  X(query, cuEventQuery, void*)                                                                 \
  X(allocate, cuMemAllocFromPoolAsync, void**, size_t, void*, Stream)                           \
  X(free, cuMemFreeAsync, void*, Stream)                                                        \
  X(copy, cuMemcpyAsync, void*, const void*, size_t, Stream)                                    \
  X(create_user_object, cuUserObjectCreate, void**, void*, void (*)(void*), unsigned, unsigned) \
  X(retain_user_object, cuGraphRetainUserObject, void*, void*, unsigned, unsigned)

struct Driver {
  explicit Driver(const std::string& library);
  void check(int status, const std::string& action) const;
  void check(int status, const char* action) const {
    if (status) check(status, std::string(action));
  }

#define X(name, symbol, ...) int (*name)(__VA_ARGS__);
  BC_DRIVER_FUNCTIONS(X)
#undef X
};

// What a kernel leaves in host-mapped memory when it meets bad data.
struct Fault {
  volatile int32_t code, value;
};

// One device as the executor sees it. Python creates its handles, and it lives until exit.
struct Target {
  Driver driver;
  void* context;  // null where the driver has no contexts
  void* pool;
  Stream own_stream;  // non-blocking; frees memory without holding up the user's streams
  Fault* fault;       // the simulator's; on a GPU each call brings a flag

  // The graph that `stream` is being captured into, or null.
  void* capturing(Stream stream) const;
  // Whether work on `stream` would join a capture or break one, as work on the legacy stream does
  // while a blocking stream is captured.
  bool disturbs_capture(Stream stream) const;
};

// Makes a target's context current. A thread that had another gets it back.
class ContextScope {
 public:
  explicit ContextScope(const Target* target);
  ~ContextScope();

 private:
  const Target* target_;
  void* previous_ = nullptr;
};

// Allows calls that the driver would refuse while any thread captures a graph.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Target& target) : driver_(target.driver) { exchange(); }
  ~OutsideCapture() { exchange(); }

 private:
  void exchange() { driver_.exchange_capture_mode(&mode_); }
  const Driver& driver_;
  int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
};

}  // namespace bc
