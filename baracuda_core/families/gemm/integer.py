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
from baracuda_core.families.gemm.epilogue import Epilogue, before_activation, check_activation
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.families.gemm.products import product_shape
from baracuda_core.ir.functions import Array
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import dense_mainloop, launch, require_small
from baracuda_core.schedules.product.tiling import Tiling, batch

_KERNEL = Kernel("gemm/integer.cu", "integer_product")
_BY_WARPS = Tiling(64, 128, staging_bytes=16 << 10)
_SMALLEST = Tiling(64, 64, 1, blocks=2, staging_bytes=16 << 10)
_LEAST_SIDE, _LEAST_WORK = 512, 1 << 32  # M or N, and M N K in bytes, that repay a pass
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


def _tiling(p: Builder, rows: int, columns: int) -> Tiling:
    """For wgmma."""
    for tiling in Tiling(64, 256), Tiling(64, 128):
        if rows > 64 and tiling.fills(p.gpu, rows, columns):
            return tiling
    return _SMALLEST


def _launch(p: Builder, mma: str, tiling: Tiling, a: Ref, b: Ref, epilogue: Loop) -> None:
    """`mma` is the start of a type, which the size of the sums completes."""
    require_small(a.shape[1])
    left = loaders.loader(p, a, tiling.height, False)
    right = loaders.loader(p, b.mT, tiling.columns, False)
    mainloop = dense_mainloop(f"tile::{mma}{tiling.rows}, {tiling.columns}>", left, right)
    scheduler = batch(tiling, 1, a.shape[0], b.shape[1], a.shape[1])
    launch(p, _KERNEL, tiling, mainloop, scheduler, epilogue)


def _by_warps(p: Builder, atom: str, a: Ref, b: Ref, epilogue: Loop) -> None:
    _launch(p, f"WarpMma<tile::{atom}, ", _BY_WARPS, a, b, epilogue)


def _narrowing(output: Ref, epilogue: Epilogue) -> tuple[Epilogue, DType]:
    """The epilogue, which saturates an integer result, and the dtype that it computes in."""
    if output.dtype is int32 and epilogue.is_empty:
        return epilogue, int32
    if not (output.dtype.inexact or epilogue.limits):
        bounds = np.iinfo(output.dtype.name)
        epilogue = epilogue._replace(limits=(bounds.min, bounds.max))
    return epilogue, dtypes.float64 if output.dtype is int32 else dtypes.float32


def _check_library(p: Builder, output: Ref, b: Ref, needs_a_pass: bool) -> None:
    if b.dtype is not int8 or any(n % 16 for n in b.shape):
        raise Refused("it needs signed operands, and K and N in multiples of 16")
    # With fewer tiles than this, the library gains more by splitting K.
    many = _SMALLEST.clusters(*output.shape) > 0.8 * p.gpu.processors
    if needs_a_pass and many and loaders.has_tma(p) and not p.forced:
        raise Refused("our kernel is faster, since it fuses the epilogue")


def int8_product(p: Builder, sku: Sku, output: Ref, a: Ref, b: Ref, epilogue: Epilogue) -> None:
    epilogue, compute = _narrowing(output, epilogue)
    if sku.backend == "cublaslt":
        _check_library(p, output, b, compute is not int32)
    if sku.backend != "kernel":
        sums = output if compute is int32 else p.empty(output.shape, int32)
        gemm(p, sums, a, b)
        epilogue.apply(p, output, sums, compute)
    elif loaders.has_tma(p):
        tiling = _tiling(p, *output.shape)
        _launch(p, "WarpgroupMma<i32, ", tiling, a, b, epilogue.loop(output, compute))
    else:
        atom = f"Bytes<{a.dtype.ctype}, {b.dtype.ctype}>"
        _by_warps(p, atom, a, b, epilogue.loop(output, compute))


def plan_int8(p: Builder, sku: Sku, a: Ref, b: Ref, arguments: dict[str, Any], output: Ref) -> None:
    int8_product(p, sku, output, a, b, _epilogue(arguments))


def _halves(nibbles: Ref) -> list[Ref]:
    """The even and the odd columns."""
    pairs = nibbles.reshape(nibbles.shape[0], nibbles.shape[1] // 2, 2)
    return [pairs.select(2, 0), pairs.select(2, 1)]


def _unpack(p: Builder, low_and_high: list[Ref], packed: Ref, signed: bool) -> None:
    formula = "((x & 15) ^ 8) - 8, ((x >> 4) ^ 8) - 8" if signed else "x & 15, x >> 4"
    elementwise(p, formula, low_and_high, int32, x=packed)


def _widened(p: Builder, packed: Ref, signed: bool) -> Ref:
    """A sum's order is free, so each row has its low nibbles and then its high ones."""
    rows, length = packed.shape
    nibbles = p.empty((rows, 2 * length), int8)
    _unpack(p, [nibbles.narrow(1, start, length) for start in (0, length)], packed, signed)
    return nibbles


def _repays_a_pass(p: Builder, a: Ref, b: Ref) -> bool:
    """Whether a pass over both operands costs less than wgmma then saves. It takes workspace."""
    rows, columns = a.shape[0], b.shape[1]
    large = min(rows, columns) >= _LEAST_SIDE and rows * b.size >= _LEAST_WORK
    return large and loaders.has_tma(p) and p.prefer.max_workspace_bytes is None


def plan_int4(
    p: Builder, sku: Sku, a: Ref, b: Ref, signed: bool, arguments: dict[str, Any], output: Ref
) -> None:
    epilogue, c, out_dtype = _epilogue(arguments), arguments["c"], arguments["out_dtype"]
    result = output if out_dtype else p.empty((a.shape[0], b.shape[1]), int8)
    if not out_dtype:
        addend = c and p.empty(result.shape, int8)
        if c:
            _unpack(p, _halves(addend), c, signed)
        epilogue = epilogue._replace(addend=addend, limits=(-8, 7) if signed else (0, 15))
    if p.on_host or _repays_a_pass(p, a, b):
        a, b = _widened(p, a, signed), _widened(p, b.mT, signed).mT
        int8_product(p, sku, result, a, b, epilogue)
    else:
        epilogue, compute = _narrowing(result, epilogue)
        _by_warps(p, f"Nibbles<{'i8' if signed else 'u8'}>", a, b, epilogue.loop(result, compute))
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
    if not _repays_a_pass(p, a, b):
        _by_warps(p, "DifferingBits", a, b, Epilogue().loop(output, int32))
        return
    in_a, in_b = p.empty((a.shape[0], 1), int32), p.empty((1, b.shape[1]), int32)
    for counts, bits, axis in (in_a, a, 1), (in_b, b, 0):
        reduce(p, SUM, "population_count(x)", [axis], counts, compute=int32, x=bits)
    formula = "in_a - both + (in_b - both)"
    differing = epilogue_loop(formula, [output], int32, both=Sums(int32), in_a=in_a, in_b=in_b)
    _launch(p, "CommonBitsMma<", _tiling(p, *output.shape), a, b, differing)
