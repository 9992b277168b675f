#include "term.h"

#include <algorithm>

namespace bc {

Term::Term(nb::handle tree) : object_(nb::borrow(tree)) {
  if (nb::isinstance<Term>(tree)) {
    *this = nb::cast<const Term&>(tree);
  } else if (PyTuple_CheckExact(tree.ptr()) || PyList_CheckExact(tree.ptr())) {
    for (nb::handle item : tree) items_.emplace_back(item);
    // A list is made anew, since whoever gets it may change it.
    if (PyList_CheckExact(tree.ptr()))
      kind_ = kList;
    else if (std::ranges::any_of(items_, [](const Term& t) { return t.kind_ != kConstant; }))
      kind_ = kTuple;
  }
}

nb::object Term::evaluate(const Call& call) const {
  switch (kind_) {
    case kConstant: return object_;
    case kArgument: return nb::borrow(call.arguments[index_]);
    case kSlot: return nb::borrow(call.slot(index_));
    case kNumber: return call.number_objects[index_];
    default: break;
  }
  nb::object items = checked((kind_ == kList ? PyList_New : PyTuple_New)(items_.size()));
  PyObject** next = PySequence_Fast_ITEMS(items.ptr());
  for (const Term& item : items_) *next++ = item.evaluate(call).release().ptr();
  return kind_ == kCall ? checked(PyObject_Call(object_.ptr(), items.ptr(), nullptr)) : items;
}

void bind_term(nb::module_& module) {
  nb::class_<Term>(module, "Term")
      .def_static("argument", [](size_t index) { return Term(Term::kArgument, index); })
      .def_static("slot", [](size_t index) { return Term(Term::kSlot, index); })
      .def_static("number", [](size_t index) { return Term(Term::kNumber, index); })
      .def_static("call", [](nb::object function, nb::args arguments) {
        Term term(Term::kCall, 0);
        term.object_ = std::move(function);
        for (nb::handle argument : arguments) term.items_.emplace_back(argument);
        return term;
      });
}

}  // namespace bc
