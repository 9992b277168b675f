#include "dispatch.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "cache.h"
#include "call.h"
#include "ordering.h"
#include "release.h"
#include "term.h"

using namespace nb::literals;

namespace bc {
namespace {

// How a framework wants to be called. The core has none, and orders streams itself.
struct Framework {
  std::vector<nb::object> types;  // any other tensor type declines the call
  std::vector<nb::object> busy;   // a true result declines the call
  nb::object records_gradients;   // if true, a tensor with requires_grad is `wanted`
  nb::object stream;              // (ordinal) -> stream, for those with no exchange API
  nb::object address;  // (tensor) -> its data, which is quicker than reading a whole new result
  nb::object refused;  // told of an allocator's exception, for which it may raise another
};

// How a slot is allocated: by make(*arguments), of which the last go by `keywords`, or else as a
// new bc.Tensor.
struct Result {
  nb::object make, arguments, keywords;
  std::unique_ptr<Layout> layout;
};

struct Plan {
  nb::object program_owner;
  Term returns;
  const Program* program;    // null if there is nothing to run
  int ordinal;               // -1 on the CPU
  std::vector<int> written;  // ascending
  std::vector<Result> results;

  Plan(nb::handle returns, nb::object program, int ordinal, std::vector<int> written)
      : program_owner(program),
        returns(returns),
        program(program.is_none() ? nullptr : nb::cast<const Program*>(program)),
        ordinal(ordinal),
        written(std::move(written)) {}
  Plan(const Plan&) = delete;
};

bool is_true(const nb::object& function) {
  return PyObject_IsTrue(checked(PyObject_CallNoArgs(function.ptr())).ptr());
}

nb::object make_result(const Result& result, Stream stream) {
  if (result.layout) return Array::allocate(*result.layout, stream).wrap();
  PyObject* arguments = result.arguments.ptr();
  size_t named = PyTuple_GET_SIZE(result.keywords.ptr());
  return checked(PyObject_Vectorcall(result.make.ptr(), PySequence_Fast_ITEMS(arguments),
                                     PyTuple_GET_SIZE(arguments) - named,
                                     named ? result.keywords.ptr() : nullptr));
}

void run(const Plan& plan, const Call& call, Stream stream) {
  const Program& program = *plan.program;
  Flag* flag = !program.needs_flag ? nullptr
               : Recording::active ? Recording::active->flag()
                                   : thread_flag(*program.target);
  nb::gil_scoped_release released;
  program.run({call.addresses, call.numbers, stream, flag});
}

// If the stream is capturing, runs the plan and gives its tensors, workspace too, to the graph.
bool run_captured(const Plan& plan, const Call& call, Stream stream) {
  const Target& target = *plan.program->target;
  void* graph = target.capturing(stream);
  if (!graph) return false;
  run(plan, call, stream);
  nb::list held;
  for (const Operand& t : call.tensors) held.append(t.owner);
  hold_for_graph(target, graph, held);
  return true;
}

// For a pool that knows nothing of graphs, and would hand out memory that a replay writes to.
void run_guarding_pool(const Plan& plan, const Call& call, Stream stream) {
  ContextScope context(plan.program->target);
  release_finished();
  if (!run_captured(plan, call, stream)) run(plan, call, stream);
}

// Runs a plan of the core on a GPU, after the work that its tensors wait for, and keeps other
// libraries' memory alive until it is done.
void run_ordered(const Plan& plan, Call& call, size_t given, Stream stream) {
  const Target& target = *plan.program->target;
  ContextScope context(&target);
  auto each_on_gpu = [&](auto visit) {
    auto written = plan.written.begin();
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      bool listed = written != plan.written.end() && size_t(*written) == i;
      written += listed;
      if (call.tensors[i].on_gpu()) visit(call.tensors[i], listed || i >= given, i >= given);
    }
  };
  if (run_captured(plan, call, stream)) {
    if (Recording* recording = Recording::active)
      each_on_gpu([&](const auto&... use) { recording->add(use...); });
    return;
  }
  Ordered work(target, stream);
  nb::list held;
  each_on_gpu([&](const Operand& t, bool write, bool) {
    work.uses(t.array ? t.array->storage.get() : nullptr, t.lender_stream(), write);
    if (t.lender()) held.append(t.owner);
  });
  run(plan, call, stream);
  work.finish(held);
}

class Dispatcher {
 public:
  // The last parameter is out=. `resolve(arguments, tensor descriptions)` returns a Plan, or None
  // to decline such calls. One that `records` leaves tensors that are wanted to `resolve` too.
  Dispatcher(std::string name, std::vector<std::string> parameters, std::vector<int> keyings,
             std::vector<bool> mutates, nb::object resolve, nb::object framework, bool records)
      : name_(std::move(name)),
        parameters_(std::move(parameters)),
        keyings_(std::move(keyings)),
        mutates_(std::move(mutates)),
        resolve_(std::move(resolve)),
        framework_owner_(framework),
        framework_(framework.is_none() ? nullptr : nb::cast<const Framework*>(framework)),
        records_(records) {}

  // Returns NotImplemented where the framework has to see the call.
  nb::object operator()(std::span<PyObject* const> arguments) const {
    if (arguments.size() != parameters_.size()) throw type_error(name_ + ": wrong argument count");
    if (framework_ && std::ranges::any_of(framework_->busy, is_true)) return declined();

    Call call(id_, arguments);
    size_t first_out = 0;
    for (size_t i = 0; i < arguments.size(); ++i) {
      first_out = call.tensors.size();
      blame(i, [&] { call.add(arguments[i], static_cast<Keying>(keyings_[i]), i); });
    }
    if (framework_ && !accepts(call)) return declined();
    Stream stream;
    try {
      stream = read_tensors(call);
    } catch (const Error&) {
      if (!records_ || !framework_) throw;
      return declined();  // a meta tensor has no data, and its framework may need none
    }

    nb::object key = call.key(first_out, mutates_);
    nb::object found = PlanCache::instance().find(key);
    if (!found) {
      nb::list values;
      for (PyObject* argument : arguments) values.append(nb::handle(argument));
      found = resolve_(values, call.descriptions(first_out));
      PlanCache::instance().insert(key, found);
    }
    if (found.is_none()) return declined();
    const Plan& plan = *nb::inst_ptr<Plan>(found);
    try {
      if (plan.program) execute(plan, call, stream);
    } catch (const Error& error) {
      throw error.within(name_);
    }
    return plan.returns.evaluate(call);
  }

 private:
  static nb::object declined() { return nb::borrow(Py_NotImplemented); }

  template <class Action>
  void blame(int parameter, Action action) const {
    try {
      action();
    } catch (const Error& error) {
      throw Error(error.python_class, name_ + ": '" + parameters_[parameter] + "' " + error.what());
    }
  }

  bool accepts(Call& call) const {
    static PyObject* requires_grad = interned("requires_grad");
    bool asks = !framework_->records_gradients.is_none(), recording = false;
    for (Operand& t : call.tensors) {
      if (std::ranges::none_of(framework_->types,
                               [&](auto& type) { return t.object.type().is(type); }))
        return false;
      if (asks && checked(PyObject_GetAttr(t.object.ptr(), requires_grad)).is(Py_True)) {
        recording = recording || is_true(framework_->records_gradients);
        t.wanted = recording;
        asks = recording;  // with gradients off, the other tensors' flags do not matter
      }
    }
    return records_ || !recording;
  }

  // Returns the core's stream. Producers that cannot tell theirs come last, and are told it.
  Stream read_tensors(Call& call) const {
    Stream stream = framework_ ? nullptr : thread_stream;
    for (bool told : {false, true}) {
      if (told && !framework_ && !stream) stream = kLegacyStream;
      for (size_t i = 0; i < call.tensors.size(); ++i) {
        Operand& t = call.tensors[i];
        if (told == (t.producer.ours || t.producer.has_stream())) continue;
        blame(call.parameters[i], [&] {
          if (!framework_) t.refuse_if_traced();
          t.read(stream);
        });
        if (!framework_ && !stream && (stream = t.lender_stream())) thread_lender = t.lender();
      }
    }
    return stream;
  }

  static Stream framework_stream(const Call& call) {
    for (const Operand& t : call.tensors)
      if (Stream stream = t.lender_stream()) return stream;
    return kLegacyStream;
  }

  // The core orders streams by its results too, and a call with no GPU tensor finds its stream
  // there.
  char* address_of(nb::handle result, Call& call, Stream stream) const {
    if (framework_ && !framework_->address.is_none() && !call.tensors.empty() &&
        call.tensors[0].layout.rank) {
      nb::object address = checked(PyObject_CallOneArg(framework_->address.ptr(), result.ptr()));
      return static_cast<char*>(PyLong_AsVoidPtr(address.ptr()));
    }
    Operand& tensor = call.tensors.emplace_back(result);
    tensor.read(stream);
    return tensor.layout.data;
  }

  nb::object allocate(const Result& result, Stream stream) const {
    try {
      return make_result(result, stream);
    } catch (nb::python_error& error) {
      if (framework_ && !framework_->refused.is_none()) framework_->refused(name_, error.value());
      throw;
    }
  }

  void execute(const Plan& plan, Call& call, Stream stream) const {
    bool on_gpu = plan.ordinal >= 0, ordered = on_gpu && !framework_;
    if (on_gpu) raise_watched();
    if (ordered) release_finished();
    size_t given = call.tensors.size();
    for (const Operand& t : call.tensors) call.addresses.push_back(t.layout.data);
    for (const Result& result : plan.results) {
      nb::handle made = call.results.emplace_back(allocate(result, stream));
      call.addresses.push_back(address_of(made, call, stream));
    }

    // Told first, since a call that raises may have written all the same.
    for (int i : plan.written) call.tensors[i].tell_of_write();
    if (ordered)
      run_ordered(plan, call, given, stream);
    else if (on_gpu && !framework_->stream.is_none())
      run_guarding_pool(plan, call,
                        to_stream(nb::cast<uintptr_t>(framework_->stream(plan.ordinal))));
    else
      run(plan, call, on_gpu ? framework_stream(call) : nullptr);
  }

  static inline int64_t count_ = 0;
  int64_t id_ = count_++;
  std::string name_;
  std::vector<std::string> parameters_;
  std::vector<int> keyings_;
  std::vector<bool> mutates_;  // for each parameter; empty if none is
  nb::object resolve_, framework_owner_;
  const Framework* framework_;
  bool records_;
};

// A plain fastcall builtin: its arguments arrive with no tuple built.
PyObject* fastcall(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  try {
    return (*nb::inst_ptr<Dispatcher>(self))({arguments, static_cast<size_t>(count)})
        .release()
        .ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    error.raise();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    backend_error(error.what()).raise();
  }
  return nullptr;
}

PyMethodDef fastcall_definition{"dispatch", reinterpret_cast<PyCFunction>((void (*)())fastcall),
                                METH_FASTCALL, nullptr};

}  // namespace

void bind_dispatch(nb::module_& module) {
  using Objects = std::vector<nb::object>;
  nb::class_<Framework>(module, "Framework")
      .def(nb::init<Objects, Objects, nb::object, nb::object, nb::object, nb::object>(), "types"_a,
           "busy"_a = Objects(), "records_gradients"_a = nb::none(), "stream"_a = nb::none(),
           "address"_a = nb::none(), "refused"_a = nb::none());

  nb::class_<Plan>(module, "Plan")
      .def(nb::init<nb::handle, nb::object, int, std::vector<int>>(), "returns"_a.none(),
           "program"_a = nb::none(), "ordinal"_a = -1, "written"_a = std::vector<int>())
      .def("add_tensor",
           [](Plan& plan, nb::handle shape, nb::handle strides, int dtype_code) {
             auto layout = make_layout(shape, strides, dtype_code, plan.ordinal);
             plan.results.push_back({{}, {}, {}, std::make_unique<Layout>(layout)});
           })
      .def("add_result", [](Plan& plan, nb::object make, nb::tuple arguments, nb::tuple keywords) {
        plan.results.push_back({make, arguments, keywords, nullptr});
      });

  nb::class_<Dispatcher>(module, "Dispatcher")
      .def(nb::init<std::string, std::vector<std::string>, std::vector<int>, std::vector<bool>,
                    nb::object, nb::object, bool>(),
           "name"_a, "parameters"_a, "keyings"_a, "mutates"_a, "resolve"_a, "framework"_a.none(),
           "records"_a)
      .def("builtin", [](nb::handle self) {
        return checked(PyCFunction_New(&fastcall_definition, self.ptr()));
      });

  module.def("cached_plans", [] { return PlanCache::instance().size(); });
  module.def("clear_plans", [] {
    PlanCache::instance().clear();
    clear_xla_plans();
  });
}

}  // namespace bc
