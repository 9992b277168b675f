// The bounded cache of plans, shared by every op and framework.
#pragma once

#include "error.h"

namespace bc {

// Two generations approximate least-recently-used eviction: a hit in the old one moves to the
// young one, and when the young one fills, the old one is dropped. Python dicts hold them because
// comparing a key may run Python code, during which other threads use the cache.
class PlanCache {
 public:
  static constexpr size_t kGeneration = 4096;

  static PlanCache& instance() {
    static auto& cache = *new PlanCache;
    return cache;
  }

  nb::object find(nb::handle key) {
    if (nb::object plan = find_in(young_, key)) return plan;
    nb::object plan = find_in(old_, key);
    if (plan) insert(key, plan);
    return plan;
  }

  void insert(nb::handle key, nb::handle plan) {
    if (young_.size() >= kGeneration) age();
    nb::dict young = young_;
    young[key] = plan;
  }

  void clear() {
    age();
    age();
  }

  size_t size() const { return young_.size() + old_.size(); }

 private:
  static nb::object find_in(nb::dict generation, nb::handle key) {
    PyObject* plan = PyDict_GetItemWithError(generation.ptr(), key.ptr());
    if (!plan && PyErr_Occurred()) throw nb::python_error();
    return nb::borrow(plan);
  }

  void age() {
    nb::dict dropped = old_;
    old_ = young_;
    young_ = nb::dict();
  }

  nb::dict young_, old_;
};

}  // namespace bc
