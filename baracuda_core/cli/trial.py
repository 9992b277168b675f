"""A user's op against their reference, which runs in float64 on the CPU."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core import backends
from baracuda_core.api.core_front import CORE
from baracuda_core.api.precompile.rehearsal import DEVICE, Rehearsal
from baracuda_core.api.pullback import vjp
from baracuda_core.api.transfer import asarray
from baracuda_core.backends.cuda.absent import AbsentGpu
from baracuda_core.backends.protocol import Backend, Gpu
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import RegistryError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.catalog import limits
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.op_files.definition import Definition
from baracuda_core.catalog.op_files.entries import ops_of
from baracuda_core.ir.functions import cast
from baracuda_core.planning.namespace import leaves

Array = NDArray[Any]
# rtol and atol, as torch.testing has them. FP8 may be one step off.
_TOLERANCES = {
    "f64": (1e-7, 1e-7),
    "f32": (1.3e-6, 1e-5),
    "f16": (1e-3, 1e-5),
    "bf16": (1.6e-2, 1e-5),
    "e4m3": (2**-3, 2**-9),
    "e5m2": (2**-2, 2**-16),
}


def _random(rng: Any, shape: Any, dtype: DType, ends: Any = None) -> Array:
    if dtype.kind == "complex":
        real, imaginary = (_random(rng, shape, dtype.real, ends) for _ in range(2))
        return cast(real + 1j * imaginary, dtype)
    if dtype.inexact:
        return cast(rng.uniform(*ends, shape) if ends else rng.standard_normal(shape), dtype)
    low, high = ends or (0, 1 if dtype.kind == "bool" else 9)
    return cast(rng.integers(low, max(low, high), shape, endpoint=True), dtype)


def _exact(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or not (dtype := dtypes.as_dtype(value.dtype)).inexact:
        return value
    return value.astype(np.complex128 if dtype.kind == "complex" else np.float64)


class Trial:
    def __init__(self, found: Definition) -> None:
        self.found, self.ops = found, ops_of(found, limits.SAMPLE_ELEMENTS)
        found.require_testable()
        self.prefer = Preference(backend="kernel") if found.source else None

    def kernels(self, gpu: Gpu) -> list[Kernel]:
        rehearsal = Rehearsal(AbsentGpu(gpu))
        for dtype in self.found.dtypes:
            for sample in self.found.samples:
                values = [*self.found.specs(dtype, sample, DEVICE).values()]
                rehearsal.rehearse(self.ops.public, values, self.prefer, self.has_backward(dtype))
        own = self.found.source
        return [kernel for kernel in rehearsal.kernels if not own or kernel.source == str(own)]

    def has_backward(self, dtype: DType) -> bool:
        """Whether kernels of this file, written or generated, make the gradients."""
        derived = not self.found.source and self.ops.public.differentiable
        return (derived or self.ops.backward is not None) and dtype.inexact

    def _input(self, rng: Any, name: str, spec: Spec, sample: Mapping[str, Any]) -> Array:
        with self.found.field("domain"):
            try:
                ends = [end(sample) for end in self.found.domain.get(name, ())]
                return _random(rng, spec.shape, spec.dtype, ends)
            except (TypeError, ValueError, ArithmeticError) as error:
                raise RegistryError(f"{name}: {error}") from None

    def mismatches(
        self, dtype: DType, sample: Mapping[str, Any], where: str | Backend
    ) -> Iterator[str]:
        """`where` is a GPU's name, or a backend that simulates one."""
        found, rng = self.found, np.random.default_rng(0)
        values = []
        for name, spec in self.found.specs(dtype, sample, "cpu").items():
            values.append(self._input(rng, name, spec, sample) if name in found.inputs else spec)
        backward = self.has_backward(dtype)
        wanted, exact_pullback = self._call(self.ops.exact, [*map(_exact, values)], None, backward)

        device = where if isinstance(where, str) else "cpu"
        scope: AbstractContextManager[None] = (
            nullcontext() if isinstance(where, str) else backends.serving_host(where)
        )
        with scope:
            placed = [asarray(v, device=device) if isinstance(v, np.ndarray) else v for v in values]
            made, pullback = self._call(self.ops.public, placed, self.prefer, backward)
            floats = [y for y in made if dtypes.as_dtype(y.dtype).inexact]
            seeds = [_random(rng, y.shape, dtypes.as_dtype(y.dtype)) for y in floats]
            if backward:
                made += [g.numpy() for g in pullback(*(asarray(s, device=device) for s in seeds))]
        if backward:
            wanted += [grad.numpy() for grad in exact_pullback(*map(_exact, seeds))]
        names = [*found.outputs, *(f"grad_{name}" for name in found.sources)]
        for name, ours, theirs in zip(names, made, wanted):
            if difference := self._difference(ours, theirs):
                yield f"{name} {difference}"

    def _call(self, op: Op, values: Any, prefer: Any, backward: bool) -> tuple[list[Array], Any]:
        if backward:
            result, pullback = vjp(CORE, op, values, prefer)
        else:
            result, pullback = CORE.call(op, values, prefer, None), None
        return [tensor.numpy() for tensor in leaves(result)], pullback

    def _difference(self, ours: Array, theirs: Array) -> str | None:
        dtype, widened = dtypes.as_dtype(ours.dtype), self.found.file.tolerance
        if dtype.inexact:
            rtol, atol = map(max, _TOLERANCES[dtype.real.ctype], (widened.rtol, widened.atol))
            with np.errstate(all="ignore"):
                rounded, ours = _exact(cast(theirs, dtype)), _exact(ours)
                wrong = ~np.isclose(ours, theirs, rtol, atol, True) & (ours != rounded)
        else:
            wrong = ours != theirs
        if not wrong.any():
            return None
        at = tuple(map(int, np.argwhere(wrong)[0]))
        return (
            f"differs from the reference in {wrong.sum()} of {wrong.size} elements; "
            f"at {list(at)} it is {ours[at]}, not {theirs[at]}"
        )
