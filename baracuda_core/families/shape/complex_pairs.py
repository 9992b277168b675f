"""view_as_real and view_as_complex: a complex number lies in memory as a pair of reals."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def as_real(input: Spec) -> View:
    return View((*input.shape, 2), input.dtype.real, (*(2 * s for s in input.strides), 1))


def as_real_gradient(ops: Ops, grad: Value) -> Any:
    return ops.view_as_complex(grad)


def as_complex(input: Spec) -> Spec:
    checks.shape((..., 2), input=input)
    dtype, (*strides, inner) = input.dtype.complex, input.strides
    is_paired = inner == 1 and all(stride % 2 == 0 for stride in strides)
    if is_paired and dtype.real is input.dtype and input.align >= dtype.itemsize:
        return View(input.shape[:-1], dtype, [stride // 2 for stride in strides])
    return Spec(input.shape[:-1], dtype)


def plan_complex(p: Builder, input: Ref, output: Ref) -> None:
    p.ops.complex(input.select(-1, 0), input.select(-1, 1), out=output)


def as_complex_gradient(ops: Ops, grad: Value) -> Any:
    return ops.view_as_real(grad)
