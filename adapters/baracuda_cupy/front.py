"""The way of a call from CuPy. It has no FP8, so such arrays are bc.Tensors over its memory."""

from functools import cache
from typing import Any

import cupy

from baracuda_core import Generator, Preference, Tensor, _native, stream
from baracuda_core.api.core_front import CORE
from baracuda_core.api.dispatching import Maker
from baracuda_core.api.front import Front, Values
from baracuda_core.api.fuse import Fused, fuse_with
from baracuda_core.api.generator import default_generator
from baracuda_core.api.plans import vjp_of
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import TracedArray
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec, View, ordinal_of
from baracuda_core.catalog import surface
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.namespace import leaves


@cache
def _has_one_gpu() -> bool:
    return bool(cupy.cuda.runtime.getDeviceCount() == 1)


@cache
def _side_stream(device: str) -> Any:
    return cupy.cuda.Stream(non_blocking=True)


def _is_fp8(spec: Spec) -> bool:
    return spec.dtype.inexact and spec.dtype.itemsize == 1


def _strided(spec: Spec, memory: Any) -> Any:
    if _is_fp8(spec):
        with stream(cupy.cuda.get_current_stream()):
            raw = _native.import_array(cupy.ndarray((spec.nbytes,), "uint8", memory))
        return raw._view(spec.shape, spec.strides, spec.dtype.code, 0)
    strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)
    return cupy.ndarray(spec.shape, spec.dtype.numpy, memory, strides)


def _empty(spec: Spec) -> Any:
    with cupy.cuda.Device(ordinal_of(spec.device)):
        return _strided(spec, cupy.cuda.alloc(spec.nbytes))


class CupyFront(Front):
    surface = surface.CUPY
    framework = _native.Framework(
        types=[cupy.ndarray, Tensor],
        stream=lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr,
    )

    def spec(self, tensor: Any) -> Spec:
        if isinstance(tensor, Tensor):
            return tensor.spec
        if not isinstance(tensor, cupy.ndarray):
            raise ArgumentTypeError(f"a {type(tensor).__name__} is not a cupy.ndarray")
        strides = [stride // tensor.itemsize for stride in tensor.strides]
        return Spec(tensor.shape, tensor.dtype, strides, tensor.device.id)

    def maker(self, spec: Spec) -> Maker:
        if spec.is_contiguous and _has_one_gpu() and not _is_fp8(spec):
            return cupy.ndarray, (spec.shape, spec.dtype.numpy), ()
        return _empty, (Spec.copied(spec),), ()

    def view(self, base: Any, view: View) -> Any:
        if isinstance(base, Tensor):
            return CORE.view(base, view)
        return _strided(view, base.data + view.offset)

    def default_device(self) -> Any:
        return cupy.cuda.runtime.getDevice()

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        if isinstance(generator, cupy.ndarray):
            return generator
        with cupy.cuda.Device(ordinal_of(device)):
            current = cupy.cuda.get_current_stream()
            if current.ptr and current.is_capturing() and isinstance(generator, Generator | None):
                generator = generator or default_generator  # CuPy's cannot be captured
                with stream(_side_stream(device)):
                    generator.state(device)
            if isinstance(generator, Generator):
                with stream(current):
                    return cupy.from_dlpack(generator.next_key(device))
            if generator is None:
                return cupy.random.random_sample(2).view(cupy.int32)
            raise ArgumentTypeError(f"'generator' must be a bc.Generator, not {generator!r}")

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        flat = flatten_arguments(op, values)
        for owner, array in (*zip(flat.owners, flat.tensors), *(("out", a) for a in leaves(out))):
            if type(array) not in (cupy.ndarray, Tensor):
                raise ArgumentTypeError(
                    f"{op.name}: '{owner}' is not a cupy.ndarray; use cupy.asarray"
                )
        return super().results(op, values, prefer, saved, out)


CUPY = CupyFront()
vjp = vjp_of(CUPY)


class _Traced(TracedArray):
    __slots__ = ()

    @property
    def dtype(self) -> Any:
        return self.value.dtype.numpy


class _Trace(Trace):
    traced_type = _Traced


class _Fused(Fused):
    front, trace_type = CUPY, _Trace


fuse = fuse_with(_Fused, "baracuda_cupy")
CUPY.fused_type = _Fused
