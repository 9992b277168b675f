// What a call returns: an expression over its arguments and results, which its plan fixes.
#pragma once

#include <vector>

#include "call.h"

namespace bc {

class Term {
 public:
  // Tuples and lists may hold Terms. Anything else is a constant.
  explicit Term(nb::handle tree);

  nb::object evaluate(const Call& call) const;

  friend void bind_term(nb::module_& module);

 private:
  enum Kind { kConstant, kArgument, kSlot, kNumber, kTuple, kList, kCall };
  Term(Kind kind, size_t index) : kind_(kind), index_(index) {}

  Kind kind_ = kConstant;
  size_t index_ = 0;
  nb::object object_;  // the constant, or the function
  std::vector<Term> items_;
};

void bind_term(nb::module_& module);

}  // namespace bc
