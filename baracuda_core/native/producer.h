// What a type of tensor offers, looked up once.
#pragma once

#include <dlpack.h>

#include "driver.h"
#include "error.h"

namespace bc {

struct Producer {
  const DLPackExchangeAPI* exchange;
  bool ours, has_lazy_bits, is_ndarray;
  // The rest come from foreign.py.
  bool immutable;
  nb::handle stream;  // (ordinal) -> the current stream, for a library with no exchange API
  nb::handle wrote;   // (tensors), for a library that counts writes
  nb::handle traces;  // () -> whether a tracer is on that would take a result for a constant

  static const Producer& of(nb::handle type);

  bool has_stream() const { return exchange || stream; }
  // Null if the library cannot tell.
  Stream current_stream(int ordinal) const;
};

}  // namespace bc
