"""Baracuda's ops on CuPy arrays, on CuPy's current stream and from its memory pool."""

from baracuda_cupy import compat as _compat  # noqa: F401
from baracuda_cupy import front as _front
from baracuda_cupy.front import fuse as fuse
from baracuda_cupy.front import vjp as vjp

_front.CUPY.serve(globals())
