"""Ops whose registry entry is a `formula`, and `ops.map`, which takes one from its caller."""

import ast
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry, syntax
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families.map import traits
from baracuda_core.ir.derivative import gradient_formula
from baracuda_core.ir.operands import Exact, common_compute
from baracuda_core.ir.parse import Statics, parse, statements
from baracuda_core.schedules.formulas import elementwise

if TYPE_CHECKING:
    from baracuda_core.catalog.op import Op


def broadcast_like(dtype: DType, operands: Mapping[str, Any]) -> Spec:
    """A result that lies in memory as the first operand of full size does."""
    tensors = {name: value for name, value in operands.items() if isinstance(value, Spec)}
    shape = geometry.broadcast_shapes(**{name: tensor.shape for name, tensor in tensors.items()})
    for tensor in tensors.values():
        if tensor.ndim == len(shape) and tensor.shape == shape:
            return tensor.like(dtype)
    return Spec(shape, dtype)


def infer(op: "Op", arguments: dict[str, Any]) -> Spec:
    operands = {name: arguments[name] for name in op.operands}
    if not any(isinstance(operand, Spec) for operand in operands.values()):
        raise ArgumentTypeError(f"'{op.operands[0]}' must be a tensor if no other operand is")
    common = traits.common_dtype(op, arguments)
    traits.check(op, arguments, common)
    for name in op.dynamic:
        scalar = None if name in operands else arguments[name]
        if scalar and not dtypes.can_cast(
            scalar.dtype, dtypes.int64 if common == "bool" else common
        ):
            raise ArgumentTypeError(
                f"'{name}' is {scalar.dtype.kind}, but the tensors are {common}"
            )
    return broadcast_like(traits.result_dtype(op, common), operands)


def plan(p: Builder, op: "Op", arguments: dict[str, Any], output: Ref) -> None:
    assert op.formula
    common, values = traits.common_dtype(op, arguments), traits.kernel_arguments(op, arguments)
    exact = set(op.operands) - set(op.traits.get("promotes", op.operands))
    values = {name: Exact(value) if name in exact else value for name, value in values.items()}
    text = traits.preamble(op, arguments, common) + op.formula
    elementwise(p, text, output, common.wide, traits.statics(op, arguments, common), **values)


@lru_cache(maxsize=4096)
def _joined(texts: tuple[str, ...]) -> str:
    """One formula with the result of each. Their assignments must not clash."""
    parts = [statements(text) for text in texts]
    lines = [f"{name} = {ast.unparse(value)}" for assigned, _ in parts for name, value in assigned]
    results = "".join(f"({ast.unparse(result)}), " for _, result in parts)
    return "\n".join([*dict.fromkeys(lines), results])


@lru_cache(maxsize=4096)
def gradient_reads(op: "Op", needs: frozenset[str]) -> Collection[str]:
    assert isinstance(op.entry.gradient, dict)
    trees = [tree for name in needs for tree in syntax.statements(op.entry.gradient[name].strip())]
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def gradient(scope: Mapping[str, Any]) -> dict[str, Value]:
    """All the needed derivatives, in one kernel."""
    op, grad, arguments = scope["op"], scope["grad"], scope["arguments"]
    common = traits.common_dtype(op, arguments)
    statics = traits.statics(op, arguments, common)
    # Compiling in a factor that is 1 by default, and is 1, often leaves no kernel to run.
    statics += tuple(
        (p.name, 1) for p in op.of_type("Scalar") if p.default == "1" == repr(arguments[p.name])
    )
    probe = (("kind", grad.dtype.kind), *statics)
    found: dict[str, Value] = {}
    for name in op.dynamic:
        if (
            name in scope["needs"]
            and ast.unparse(parse(op.entry.gradient[name], probe).results[0]) == "grad"
        ):
            found[name] = grad
    names = [name for name in op.dynamic if name in scope["needs"] and name not in found]
    if not names:
        return found
    reads = gradient_reads(op, frozenset(names)) - dict(statics).keys()
    operands = {"grad": grad, **{n: scope[n] for n in (*op.names, "output") if n in reads}}
    # What is still to be summed over a broadcast is kept wide, so that it is rounded once.
    inputs = [arguments[name] for name in names]
    stored = tuple((x.dtype if x.shape == grad.shape else x.dtype.wide).name for x in inputs)
    summed = any(x.shape != grad.shape for x in inputs)
    if summed and op.traits.get("exponential") and common is grad.dtype is float32:
        operands["grad"], stored = grad.to(float64), ("float64",) * len(inputs)
    text = traits.preamble(op, arguments, common)
    text += _joined(tuple(op.entry.gradient[name] for name in names))
    made = scope["ops"].apply_formula(text, tuple(operands), [*operands.values()], stored, statics)
    return {**found, **dict(zip(names, made))}


def infer_applied(names: tuple[str, ...], operands: list[Any], dtypes: Sequence[str]) -> list[Spec]:
    like = broadcast_like(common_compute(operands), dict(zip(names, operands)))
    return [Spec(like.shape, dtype, like.strides) for dtype in dtypes]


def plan_applied(
    p: Builder,
    formula: str,
    names: tuple[str, ...],
    operands: list[Any],
    statics: Statics,
    output: list[Ref],
) -> None:
    elementwise(p, formula, output, common_compute(operands), statics, **dict(zip(names, operands)))


def applied_gradient(
    ops: Ops,
    wanted: Sequence[bool],
    formula: str,
    names: tuple[str, ...],
    operands: list[Any],
    statics: Statics,
    grad: Sequence[Value | None] = (),
) -> dict[str, list[Value | None]]:
    tensors = {name: x for name, x in zip(names, operands) if isinstance(x, Value)}
    moving = {name: x for (name, x), want in zip(tensors.items(), wanted) if want}
    kind = common_compute([x if isinstance(x, Value) else constant(x) for x in operands]).kind
    values, cotangents = dict(zip(names, operands)), []
    for k, whole in enumerate(grad):
        parts = [] if whole is None else [whole]
        if whole and whole.dtype.kind == "complex" != kind:
            parts = [ops.real(whole), ops.imag(whole)]
        named = {f"cotangent{len(names)}x{k}x{i}": part for i, part in enumerate(parts)}
        values.update(named)
        cotangents.append(tuple(named))
    directions = tuple((name, x.dtype.kind == "complex") for name, x in moving.items())
    settled = ("kind", kind), *statics
    text, nonzero = gradient_formula(formula, settled, names, directions, tuple(cotangents))
    found = [name for name, kept in zip(moving, nonzero) if kept]
    stored = tuple(moving[name].dtype.wide.name for name in found)
    made = ops.apply_formula(text, tuple(values), [*values.values()], stored, ()) if found else ()
    return {"operands": [*map(dict(zip(found, made)).get, tensors)]}
