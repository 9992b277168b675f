// Reading a tensor argument: our own, through DLPack's C exchange API, or from a capsule.
#pragma once

#include "array.h"

namespace bc {

struct Operand {
  explicit Operand(nb::handle object);

  // Fills in the rest. A capsule's producer that cannot tell its stream is asked to order its work
  // before `stream`; a null stream says that the caller works on the producer's.
  void read(Stream stream);

  bool on_gpu() const { return layout.device.device_type == kDLCUDA; }
  // The library whose memory this is, wrapped or not; null for our own.
  const Producer* lender() const;
  // Its current stream, for a CUDA tensor, if it can tell; else null.
  Stream lender_stream() const;
  void tell_of_write() const;
  void refuse_if_traced() const;
  Array as_array() const;

  nb::handle object;
  const Producer& producer;
  nb::object owner;        // keeps the memory alive
  Array* array = nullptr;  // set for our own tensors
  bool readonly = false;
  bool wanted = false;  // its framework is recording, and it requires a gradient
  Layout layout;

 private:
  void read_exchanged();
  void read_capsule(nb::object capsule);
};

inline PyObject* interned(const char* text) { return PyUnicode_InternFromString(text); }

}  // namespace bc
