"""Products of 8-bit, 4-bit and 1-bit integers. The narrow ones are packed along the summed axis."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, int8, int32, uint8
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op, Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm import tiles
from baracuda_core.families.gemm.epilogue import Epilogue, before_activation, check_activation
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.families.gemm.products import product_shape
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.formulas import elementwise

_WIDE = (int32, dtypes.float16, dtypes.bfloat16, dtypes.float32)


def _epilogue(arguments: dict[str, Any]) -> Epilogue:
    named = {name: arguments[name] for name in ("alpha", "beta", "bias", "activation")}
    return Epilogue(addend=arguments["c"], **named)


def infer_int8(
    a: Spec, b: Spec, c: Spec | None, out_dtype: DType | None, arguments: dict[str, Any]
) -> Spec:
    shape, epilogue = product_shape(2, a=a, b=b), _epilogue(arguments)
    checks.dtype(int8, uint8, b=b)
    checks.dtype(int8, uint8, *_WIDE, out_dtype=out_dtype, c=c)
    checks.dtype(*_WIDE, bias=epilogue.bias)
    checks.shape(shape[1:], bias=epilogue.bias)
    checks.broadcasts(shape, c=c)
    checks.real(alpha=epilogue.alpha, beta=epilogue.beta)
    require(c or not epilogue.beta, "'beta' scales 'c', which was not given")
    check_activation(epilogue.activation)
    return Spec(shape, out_dtype or a.dtype)


def infer_int4(
    a: Spec, b: Spec, c: Spec | None, out_dtype: DType | None, arguments: dict[str, Any]
) -> Spec:
    checks.dtype(uint8, b=b)
    checks.dtype(*_WIDE, out_dtype=out_dtype)
    if out_dtype:
        return infer_int8(a, b, c, out_dtype, arguments)
    m, n = infer_int8(a, b, c and Spec((), c.dtype), None, arguments).shape
    require(n % 2 == 0, "'b' has an odd number of columns, which cannot be packed; set 'out_dtype'")
    checks.dtype(uint8, c=c)
    checks.shape((m, n // 2), c=c)
    return Spec((m, n // 2), uint8)


def infer_binary(a: Spec, b: Spec) -> Spec:
    checks.dtype(uint8, b=b)
    return Spec(product_shape(2, a=a, b=b), int32)


def _product(
    p: Builder, format: str | None, output: Ref, a: Ref, b: Ref, epilogue: Epilogue
) -> None:
    """By our kernel for a `format` of integer.cu, and with none by the dense planner."""
    (m, n), compute = output.shape, dtypes.float64 if output.dtype is int32 else dtypes.float32
    if output.dtype is int32 and epilogue.is_empty:
        compute = int32
    elif not (output.dtype.inexact or epilogue.limits):
        bounds = np.iinfo(output.dtype.name)
        epilogue = epilogue._replace(limits=(bounds.min, bounds.max))
    if format is None:
        sums = output if compute is int32 else p.empty(output.shape, int32)
        gemm(p, sums, a, b)
        epilogue.apply(p, output, sums, compute)
        return
    prelude, types, operands = epilogue.fused(p, output, compute)
    name = f"integer_product<{format}, Formula, {compute.ctype}, {2 - n % 2}, {types}>"
    p.launch(
        Kernel("gemm/integer.cu", name, prelude),
        tiles.count(m, n),
        tiles.THREADS,
        *(tiles.rows_argument(p, a), tiles.rows_argument(p, b.mT), *operands),
        shared_bytes=tiles.DENSE_SHARED_BYTES,
    )


def int8_product(p: Builder, sku: Sku, output: Ref, a: Ref, b: Ref, epilogue: Epilogue) -> None:
    if sku.backend == "cublaslt" and (b.dtype is not int8 or any(n % 16 for n in b.shape)):
        raise Refused("it needs signed operands, and K and N in multiples of 16")
    format = f"Bytes<{a.dtype.ctype}, {b.dtype.ctype}>" if sku.backend == "kernel" else None
    _product(p, format, output, a, b, epilogue)


def plan_int8(p: Builder, sku: Sku, a: Ref, b: Ref, arguments: dict[str, Any], output: Ref) -> None:
    int8_product(p, sku, output, a, b, _epilogue(arguments))


def _halves(nibbles: Ref) -> list[Ref]:
    """The even and the odd columns."""
    pairs = nibbles.reshape(nibbles.shape[0], nibbles.shape[1] // 2, 2)
    return [pairs.select(2, 0), pairs.select(2, 1)]


def _unpacked(p: Builder, packed: Ref, signed: bool) -> Ref:
    nibbles = p.empty((packed.shape[0], 2 * packed.shape[1]), int8)
    formula = "((x & 15) ^ sign) - sign, ((x >> 4) ^ sign) - sign"
    elementwise(p, formula, _halves(nibbles), int32, x=packed, sign=8 * signed)
    return nibbles


def plan_int4(
    p: Builder, a: Ref, b: Ref, signed: bool, arguments: dict[str, Any], output: Ref
) -> None:
    epilogue, c, out_dtype = _epilogue(arguments), arguments["c"], arguments["out_dtype"]
    result = output if out_dtype else p.empty((a.shape[0], b.shape[1]), int8)
    if not out_dtype:
        limits = (-8, 7) if signed else (0, 15)
        epilogue = epilogue._replace(addend=c and _unpacked(p, c, signed), limits=limits)
    if p.on_host:
        _product(p, None, result, _unpacked(p, a, signed), _unpacked(p, b.mT, signed).mT, epilogue)
    else:
        _product(p, f"Nibbles<{'i8' if signed else 'u8'}>", result, a, b, epilogue)
    if not out_dtype:
        low, high = _halves(result)
        elementwise(p, "low & 15 | (high & 15) << 4", output, int32, low=low, high=high)


def gradient(
    ops: Ops, op: Op, needs: set[str], arguments: dict[str, Any], grad: Value
) -> dict[str, Value]:
    """Of the epilogue's floats, for int8_gemm and int4_gemm."""

    def product(**changed: Any) -> Any:
        return getattr(ops, op.name)(**arguments | {"activation": None} | changed)

    grad, c, beta = grad.to(dtypes.float32), arguments["c"], arguments["beta"]
    if activation := arguments["activation"]:
        grad = before_activation(ops, grad, activation, product(out_dtype=dtypes.float32))
    found = {"bias": grad}
    if "c" in needs:
        found["c"] = grad if beta is None else grad * beta
    if "beta" in needs:
        found["beta"] = grad * c
    if "alpha" in needs:
        found["alpha"] = grad * product(bias=None, c=None, alpha=None, beta=None, out_dtype=int32)
    return found


def binary_on_host(a: Array, b: Array) -> Array:
    x, y = (np.unpackbits(m, axis=k).astype(np.float64) for m, k in ((a, 1), (b, 0)))
    differing: Array = x @ (1 - y) + (1 - x) @ y
    return differing


def plan_binary(p: Builder, a: Ref, b: Ref, output: Ref) -> None:
    _product(p, "Bits", output, a, b, Epilogue())
