#include "array.h"
#include "dispatch.h"
#include "ordering.h"
#include "program.h"
#include "term.h"

NB_MODULE(_native, module) {
  // Plans and devices are kept until exit on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const bc::Error& error) {
      error.raise();
    }
  });
  bc::bind_array(module);
  bc::bind_faults(module);
  bc::bind_ordering(module);
  bc::bind_program(module);
  bc::bind_term(module);
  bc::bind_dispatch(module);
  bc::bind_xla(module);
}
