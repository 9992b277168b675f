"""rope. Its backward pass is the opposite rotation."""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.attention import rope_sections
from baracuda_core.families.attention.rope_sections import Sections, by_axis
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.rows import row_kernel

Arguments = dict[str, Any]
_THREADS = 256
_GROUP = 2  # heads a thread: 64 bytes in flight


def infer(x: Spec, cos: Spec, sin: Spec, positions: Spec | None, arguments: Arguments) -> Spec:
    require(x.ndim == 4, "'x' must have the shape [batch, tokens, heads, size]")
    if cos.ndim != 2 or sin.shape != cos.shape or 2 * cos.shape[1] > x.shape[3]:
        raise ArgumentValueError(
            f"'cos' {cos.shape} and 'sin' {sin.shape} must both be [positions, pairs], with at "
            f"most {x.shape[3] // 2} pairs"
        )
    if cos.dtype.kind != "float" or sin.dtype is not cos.dtype:
        raise ArgumentTypeError(f"'cos' is {cos.dtype} and 'sin' {sin.dtype}; use one float dtype")
    checks.indices(positions=positions)
    rope_sections.check(arguments, cos.shape[1])
    axes = () if arguments["mrope_section"] is None else (len(arguments["mrope_section"]),)
    checks.broadcasts((*axes, *x.shape[:2]), positions=positions)
    require(positions or x.shape[1] <= cos.shape[0], "'cos' needs a row for each token of 'x'")
    if x.strides[3] != 1:
        return Spec(x.shape, x.dtype)
    return x.like()


def _copy_unrotated(p: Builder, x: Ref, output: Ref, rotated: int) -> None:
    if rotated < x.shape[3] and not output.coincides(x):
        p.copy(*(ref.narrow(3, rotated, x.shape[3] - rotated) for ref in (output, x)))


def _rows(arguments: Arguments, pairs: int, trailing: int) -> tuple[str, dict[str, Any]]:
    """A formula for each pair's row of the tables, and its operands, with `trailing` more axes."""
    values = {
        f"at{k}": at and Exact(at.reshape(*at.shape, *[1] * trailing))
        for k, at in enumerate(by_axis(arguments["positions"], arguments))
    }
    return Sections.of(arguments).choice("at{}"), {**values, "pair": Position((pairs,))}


def _plan_whole(p: Builder, x: Ref, arguments: Arguments, output: Ref, inverse: bool) -> None:
    """As one loop over both halves of a head, which can join a norm of it."""
    half, fault = arguments["cos"].shape[1], p.bad_index("positions")
    if arguments["interleaved"] or 2 * half != x.shape[3]:
        raise Refused("only whole heads in halves fuse")
    own, target = (ref.reshape(*x.shape[:3], 2, half) for ref in (x, output))
    across = own.strides[3]
    other = own.view(
        own.shape, geometry.replaced(own.strides, 3, -across), across * x.dtype.itemsize
    )
    row, values = _rows(arguments, half, 3)
    for name, table in ("c", arguments["cos"]), ("s", arguments["sin"]):
        if arguments["positions"]:
            values[name] = Table(table, 0, fault, x.dtype.wide)
        else:
            values[name] = table.narrow(0, 0, x.shape[1]).reshape(x.shape[1], 1, 1, half)
    formula = f"""at = {row}
c, s = (c, s) if at is None else (c[at], s[at])
x * c + other * (s if second != inverse else -s)"""
    values.update(second=Position(own.shape, 3), inverse=inverse)
    elementwise(p, formula, target, x.dtype.wide, x=own, other=other, **values)


def plan_by_formula(
    p: Builder,
    x: Ref,
    cos: Ref,
    sin: Ref,
    interleaved: bool,
    arguments: Arguments,
    output: Ref,
    inverse: bool = False,
) -> None:
    half, fault = cos.shape[1], p.bad_index("positions")
    if p.fusing:
        return _plan_whole(p, x, arguments, output, inverse)

    def parts(ref: Ref) -> list[Ref]:
        pairs = ref.narrow(3, 0, 2 * half).reshape(
            *x.shape[:3], *((half, 2) if interleaved else (2, half))
        )
        return [pairs.select(4 if interleaved else 3, k) for k in range(2)]

    row, values = _rows(arguments, half, 2)
    values["at0"] = values["at0"] or Position((*x.shape[:2], 1, 1), 1)
    values.update(zip("ab", parts(x)), inverse=inverse)
    values.update(
        cosine=Table(cos, 0, fault, x.dtype.wide), sine=Table(sin, 0, fault, x.dtype.wide)
    )
    formula = f"""at = {row}
c, s = cosine[at], -sine[at] if inverse else sine[at]
a * c - b * s, b * c + a * s"""
    elementwise(p, formula, parts(output), x.dtype.wide, **values)
    _copy_unrotated(p, x, output, 2 * half)


def heads(ref: Ref) -> Packed:
    """The kernel argument Heads."""
    return struct(ref, *ref.strides[:3])


class Rotation(NamedTuple):
    """What the kernels of rope.cu share. `tensors` are all that one reads and writes."""

    p: Builder
    tensors: list[Ref]
    arguments: Arguments  # the tables, the positions and the options, as rope takes them
    inverse: bool = False

    def launch(
        self, name: str, jobs: list[tuple[Ref, Packed]], *types: DType, overlaps: bool = False
    ) -> None:
        """A job is an input and where it goes."""
        p, a, dtype = self.p, self.arguments, self.tensors[0].dtype
        cos, sections = a["cos"], Sections.of(a)
        (batch, tokens, *_), half = self.tensors[0].shape, cos.shape[1]
        vec = layout.aligned_width(VECTOR_BYTES // dtype.itemsize, half)
        for ref in self.tensors:
            steps = (step for step, size in zip(ref.strides[:3], ref.shape) if size > 1)
            vec = layout.aligned_width(vec, ref.align // dtype.itemsize, *steps)
        works = [[half // vec, ceil_div(x.shape[2], _GROUP), tokens, batch] for x, _ in jobs]
        most = max(works, key=prod)
        index = layout.index_type(most)
        rotated = [
            struct(layout.shape_argument(index, work), x.shape[2], heads(x), target)
            for work, (x, target) in zip(works, jobs)
        ]
        positions = a["positions"] and a["positions"].broadcast_to((sections.axes, batch, tokens))
        places: Any = (positions, *positions.strides) if positions else (None, 0, 0, 0)
        fault, limits = p.raising(p.bad_index("positions")), i32(*sections.limits)
        angles = struct(p.dense(cos), p.dense(a["sin"]), *cos.shape, *places, fault, limits)
        flags = f"{a['interleaved']}, {self.inverse}".lower()
        kernel = row_kernel(
            "attention/rope.cu",
            name,
            *(f"Rotation<{vec}, {_GROUP}, {flags}>", dtype, f"Shape<{index}, 4>"),
            f"Angles<{cos.dtype.ctype}, {positions.dtype.ctype if positions else 'i64'}, "
            f"Sections<{sections.axes}, {int(sections.interleaved)}>>",
            *types,
        )
        grid = ceil_div(prod(most), _THREADS), len(jobs)
        p.launch(kernel, grid, _THREADS, *rotated, angles, overlaps=overlaps)


def plan(
    p: Builder, x: Ref, cos: Ref, arguments: Arguments, output: Ref, inverse: bool = False
) -> None:
    if p.fusing:
        return _plan_whole(p, x, arguments, output, inverse)
    x = x if x.strides[3] == 1 else p.dense(x)
    rotation = Rotation(p, [x, output], arguments, inverse)
    rotation.launch("rope", [(x, heads(output))])
    _copy_unrotated(p, x, output, 2 * cos.shape[1])


def _table_gradients(ops: Ops, grad: Value, x: Value, arguments: Arguments) -> list[Value]:
    """With pairs as complex numbers, cos + i sin gets grad * conj(x), summed over its tokens."""
    table, interleaved, sections = (
        arguments["cos"],
        arguments["interleaved"],
        Sections.of(arguments),
    )
    (batch, tokens, heads, _), half = x.shape, table.shape[1]
    wide, axis = dtypes.promote_types(x.dtype, table.dtype).wide, 4 if interleaved else 3

    def parts(value: Value) -> list[Value]:
        sizes = (half, 2) if interleaved else (2, half)
        pairs = value.narrow(3, 0, 2 * half).reshape(batch, tokens, heads, *sizes)
        return [pairs.narrow(axis, k, 1).squeeze(axis) for k in range(2)]

    operands = dict(zip("abgh", (*parts(x), *parts(grad))))
    terms = ops.map("g * a + h * b, h * a - g * b", [wide] * 2, **operands)
    rows = by_axis(arguments["positions"] or ops.arange(tokens, device=x.device), arguments)
    pair, formula = ops.arange(half, device=x.device), f"x if {sections.choice('{}')} == k else 0"
    found = []
    for term in terms:
        sums = ops.sum(term, 2).sum_to((*rows[0].shape, half)).reshape(rows[0].size, half)
        total = ops.zeros(table.shape, dtype=wide, device=x.device)
        for k, at in enumerate(rows):
            own = ops.map(formula, wide, x=sums, pair=pair, k=k) if len(rows) > 1 else sums
            total = ops.index_add(total, 0, at.reshape(at.size), own)
        found.append(total)
    return found


def gradient(
    ops: Ops, needs: set[str], grad: Value, x: Value, arguments: Arguments, inverse: bool = False
) -> dict[str, Value]:
    """Only the tables' gradients read `x`."""
    found = {}
    if "x" in needs:
        found["x"] = ops.rope_backward(grad, **options(arguments), inverse=not inverse)
    if needs & {"cos", "sin"}:
        d_cos, d_sin = _table_gradients(ops, grad, x, arguments)
        found.update(cos=d_cos, sin=-d_sin if inverse else d_sin)
    return found


def options(arguments: Arguments) -> Arguments:
    """Those of rope, but for x."""
    names = "cos", "sin", "positions", "interleaved", "mrope_section", "mrope_interleaved"
    return {name: arguments[name] for name in names}
