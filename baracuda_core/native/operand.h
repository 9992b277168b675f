// Reading a tensor argument: our own, through DLPack's C exchange API, or from a capsule.
#pragma once

#include "array.h"

namespace bc {

// What a tensor type offers, looked up once.
struct Producer {
  const DLPackExchangeAPI* exchange;
  bool ours, has_lazy_bits, is_ndarray;
  bool immutable;  // JAX's arrays, whose legacy capsules have no flag to say so
};

struct Operand {
  explicit Operand(nb::handle object);

  // Fills in the rest. A capsule's producer is asked to order its work before `stream`; a null
  // stream says that the tensor is on a GPU and that the caller works on the producer's stream.
  void read(Stream stream);
  // The current stream of the library that owns a CUDA tensor, if it can tell; else null.
  Stream producer_stream() const;

  nb::handle object;
  Producer producer;
  nb::object owner;        // keeps the memory alive
  Array* array = nullptr;  // set for our own tensors
  bool readonly = false;
  Layout layout;

 private:
  void read_exchanged();
  void read_capsule(nb::object capsule);
};

inline PyObject* interned(const char* text) { return PyUnicode_InternFromString(text); }

}  // namespace bc
