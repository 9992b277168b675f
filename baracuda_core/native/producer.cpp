#include "producer.h"

#include <unordered_map>

#include "array.h"

namespace bc {
namespace {

const DLPackExchangeAPI* find_exchange_api(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api && api->dltensor_from_py_object_no_sync ? api : nullptr;
}

}  // namespace

const Producer& Producer::of(nb::handle type) {
  static auto& known = *new std::unordered_map<PyObject*, Producer>;
  if (auto found = known.find(type.ptr()); found != known.end()) return found->second;
  auto derives = [&](nb::handle base) { return PyObject_IsSubclass(type.ptr(), base.ptr()) == 1; };
  nb::object library = nb::module_::import_("baracuda_core.base.foreign").attr("library_of")(type);
  if (nb::object refusal = library.attr("refusal"); !refusal.is_none())
    throw type_error(nb::cast<const char*>(refusal));
  auto function = [&](const char* name) {
    nb::object found = library.attr(name);
    return found.is_none() ? nb::handle() : found.release();
  };
  Producer producer{find_exchange_api(type),
                    derives(nb::type<Array>()),
                    nb::hasattr(type, "is_conj") && nb::hasattr(type, "is_neg"),
                    derives(nb::module_::import_("numpy").attr("ndarray")),
                    nb::cast<bool>(library.attr("immutable")),
                    function("stream"),
                    function("wrote"),
                    function("traces")};
  // The reference stops another type from taking this address.
  return known.try_emplace(type.inc_ref().ptr(), producer).first->second;
}

Stream Producer::current_stream(int ordinal) const {
  if (!exchange) return stream ? to_stream(nb::cast<uintptr_t>(stream(ordinal))) : nullptr;
  void* found = nullptr;
  if (exchange->current_work_stream(kDLCUDA, ordinal, &found)) throw nb::python_error();
  return to_stream(reinterpret_cast<uintptr_t>(found));
}

}  // namespace bc
