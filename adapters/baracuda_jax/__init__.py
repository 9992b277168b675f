"""Baracuda's ops on JAX arrays, under jit and grad."""

from baracuda_jax import front as _front

_front.JAX.serve(globals())
