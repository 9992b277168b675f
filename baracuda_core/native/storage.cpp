#include "storage.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <unordered_map>

namespace bc {
namespace {

struct Held {
  const Target* target;
  std::shared_ptr<void> event;
  nb::object objects;
};

// Never destroyed: at exit neither Python nor the driver can be called.
auto& held = *new std::deque<Held>;
auto& orphans = *new std::vector<PyObject*>;  // of graphs that were destroyed
auto& orphans_mutex = *new std::mutex;

}  // namespace

const Target& cuda_target(int ordinal) {
  static auto& targets = *new std::unordered_map<int, const Target*>;
  if (auto found = targets.find(ordinal); found != targets.end()) return *found->second;
  nb::object target = nb::module_::import_("baracuda_core.backends.cuda.device")
                          .attr("open_device")(ordinal)
                          .attr("target");
  return *(targets[ordinal] = nb::cast<const Target*>(target.release()));
}

Mark Mark::record(const Target& target, Stream stream, bool need_event) {
  if (stream == kLegacyStream && !need_event) return {stream, nullptr};
  constexpr unsigned kDisableTiming = 2;
  const Driver& driver = target.driver;
  void* event;
  driver.check(driver.create_event(&event, kDisableTiming), "creating an event");
  Mark mark{stream, std::shared_ptr<void>(event, driver.destroy_event)};
  driver.check(driver.record(event, stream), "recording an event");
  return mark;
}

void Mark::precede(const Target& target, Stream waiter) const {
  if (!stream || stream == waiter) return;
  auto reached = event ? event : record(target, stream, true).event;
  target.driver.check(target.driver.wait(waiter, reached.get(), 0), "waiting for a stream");
}

Storage::Storage(DLDevice device, size_t bytes, Stream stream) {
  // XLA adopts host memory without a copy only at this alignment.
  constexpr size_t kHostAlignment = 64;
  if (device.device_type == kDLCPU) {
    size_t rounded = (bytes / kHostAlignment + 1) * kHostAlignment;
    data_ = static_cast<char*>(std::aligned_alloc(kHostAlignment, rounded));
    if (!data_)
      throw memory_error("cannot allocate " + std::to_string(bytes) + " bytes on the CPU");
    return;
  }
  target_ = &cuda_target(device.device_id);
  if (!bytes) return;
  const Driver& driver = target_->driver;
  ContextScope context(target_);
  OutsideCapture relaxed(*target_);
  // Memory allocated inside a capture would belong to the graph, and move on each replay.
  bool capturing = target_->capturing(stream);
  Stream on = capturing ? target_->own_stream : stream;
  void* address;
  int status = driver.allocate(&address, bytes, target_->pool, on);
  if (status)
    driver.check(status, "allocating " + std::to_string(bytes) +
                             " bytes on cuda:" + std::to_string(device.device_id));
  if (capturing) driver.synchronize(on);
  data_ = static_cast<char*>(address);
}

Storage::Storage(DLDevice device, nb::object owner) {
  if (device.device_type == kDLCUDA) target_ = &cuda_target(device.device_id);
  owner_ = owner.release().ptr();
}

Storage::~Storage() {
  if (owner_) {
    release_anywhere(owner_);
  } else if (!target_) {
    std::free(data_);
  } else if (data_) {
    // Statuses are dropped: a free fails only once the context is dead.
    ContextScope context(target_);
    OutsideCapture relaxed(*target_);
    bool legacy = std::ranges::count(uses_, kLegacyStream, &Mark::stream);
    Stream on = legacy || uses_.empty() ? kLegacyStream : target_->own_stream;
    for (const Mark& use : uses_)
      if (use.stream != on) target_->driver.wait(on, use.event.get(), 0);
    target_->driver.free(data_, on);
  }
}

void Storage::acquire(Stream stream, bool write) const {
  written_.precede(*target_, stream);
  if (write)
    for (const Mark& use : uses_) use.precede(*target_, stream);
}

void Storage::note_use(const Mark& mark, bool write) {
  if (write) {
    written_ = mark;
    uses_.clear();
  }
  std::erase_if(uses_, [&](const Mark& use) { return use.stream == mark.stream; });
  uses_.push_back(mark);
}

void hold_until(const Target& target, const Mark& mark, nb::object objects) {
  held.push_back({&target, mark.event, std::move(objects)});
}

void hold_for_graph(const Target& target, void* graph, nb::object objects) {
  // The driver calls this on a thread of its own, where CUDA calls are forbidden.
  auto orphan = [](void* object) {
    std::lock_guard lock(orphans_mutex);
    orphans.push_back(static_cast<PyObject*>(object));
  };
  constexpr unsigned kNoDestructorSync = 1, kMove = 1;
  const Driver& driver = target.driver;
  void* handle;
  driver.check(
      driver.create_user_object(&handle, objects.release().ptr(), orphan, 1, kNoDestructorSync),
      "tying memory to a graph");
  driver.check(driver.retain_user_object(graph, handle, 1, kMove), "tying memory to a graph");
}

void release_finished() {
  constexpr int kNotReady = 600;
  while (!held.empty()) {
    const Target& target = *held.front().target;
    {
      OutsideCapture relaxed(target);
      if (target.driver.query(held.front().event.get()) == kNotReady) break;
    }
    // Moved out first: dropping the objects runs code that may call back in here.
    Held done = std::move(held.front());
    held.pop_front();
  }
  std::vector<PyObject*> dead;
  {
    std::lock_guard lock(orphans_mutex);
    dead.swap(orphans);
  }
  for (PyObject* object : dead) Py_DECREF(object);
}

}  // namespace bc
