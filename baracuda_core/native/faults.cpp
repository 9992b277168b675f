#include "faults.h"

#include <algorithm>
#include <vector>

namespace bc {
namespace {

constexpr size_t kFlagsAPage = 4096 / sizeof(Flag), kMostWatched = 64;
auto& all_flags = *new std::vector<Flag*>;

void disown(Flag* flag) {
  uint64_t thread = thread_number();
  flag->thread.compare_exchange_strong(thread, 0);
}

struct Watched {
  Flag* own = nullptr;
  std::vector<Flag*> flags;  // its own and those of the graphs that it replayed, oldest first
  ~Watched() { std::ranges::for_each(flags, disown); }
};
thread_local Watched watched;

nb::object python_side(const char* name) {
  return nb::module_::import_("baracuda_core.backends.faults").attr(name);
}

// After a wait for the device. A backward pass repeats the fault of its forward pass on another
// thread, so one error stands for them all.
void raise_any() {
  Fault found{};
  for (uint64_t thread : {uint64_t{0}, thread_number()})
    for (Flag* flag : all_flags)
      if (flag->code && flag->thread == thread) {
        found.value = flag->value;
        found.code = flag->code;
        flag->code = 0;
      }
  raise_fault(found);
}

}  // namespace

Flag* new_flag(const Target& target) {
  constexpr unsigned kPortable = 1, kDeviceMapped = 2;
  if (all_flags.size() % kFlagsAPage)
    return all_flags.emplace_back(new (all_flags.back() + 1) Flag{});
  ContextScope context(&target);
  OutsideCapture relaxed(target);
  void* page;
  target.driver.check(
      target.driver.allocate_host(&page, kFlagsAPage * sizeof(Flag), kPortable | kDeviceMapped),
      "pinning host memory");
  return all_flags.emplace_back(new (page) Flag{});
}

Flag* thread_flag(const Target& target) {
  if (watched.own) return watched.own;
  watched.own = new_flag(target);
  if (python_side("thread_is_a_caller")().is(Py_True)) watch(watched.own);
  return watched.own;
}

void watch(Flag* flag) {
  std::erase(watched.flags, flag);
  watched.flags.push_back(flag);
  flag->thread = thread_number();
  if (watched.flags.size() <= kMostWatched) return;
  auto oldest = watched.flags.begin() + (watched.flags[0] == watched.own);
  disown(*oldest);
  watched.flags.erase(oldest);
}

void raise_fault(Fault& fault) {
  int32_t code = fault.code, value = fault.value;
  if (!code) return;
  fault.code = 0;
  python_side("raise_fault")(code, value);
}

void raise_watched() {
  for (Flag* flag : watched.flags)
    if (flag->code && flag->thread == thread_number()) raise_fault(*flag);
}

void bind_faults(nb::module_& module) {
  module.def("raise_own_fault", raise_watched);
  module.def("raise_any_fault", raise_any);
}

}  // namespace bc
