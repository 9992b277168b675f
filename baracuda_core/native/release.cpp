#include "release.h"

#include <deque>
#include <mutex>

namespace bc {
namespace {

struct Held {
  const Target* target;
  std::shared_ptr<void> event;
  nb::object objects;
};

// Never destroyed: at exit neither Python nor the driver can be called.
auto& held = *new std::deque<Held>;
auto& postponed = *new std::vector<std::function<bool()>>;
auto& postponed_mutex = *new std::mutex;

}  // namespace

void postpone(std::function<bool()> attempt) {
  std::lock_guard lock(postponed_mutex);
  postponed.push_back(std::move(attempt));
}

void hold_until(const Target& target, const Mark& mark, nb::object objects) {
  held.push_back({&target, mark.event, std::move(objects)});
}

void hold_for_graph(const Target& target, void* graph, nb::object objects) {
  // The driver calls this on a thread of its own, where CUDA calls are forbidden.
  auto orphan = [](void* object) {
    postpone([object] {
      Py_DECREF(static_cast<PyObject*>(object));
      return true;
    });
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
  std::vector<std::function<bool()>> due;
  {
    std::lock_guard lock(postponed_mutex);
    due.swap(postponed);
  }
  for (auto& attempt : due)
    if (!attempt()) postpone(std::move(attempt));
}

}  // namespace bc
