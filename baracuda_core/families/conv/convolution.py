"""Convolutions and transposed convolutions, and `convolve`, which gives the gradients of both."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.conv import cudnn, depthwise, lowered
from baracuda_core.families.conv.problem import (
    ROLES,
    Problem,
    Role,
    dense_strides,
    is_channels_last,
)
from baracuda_core.families.conv.windows import Windows, per_axis
from baracuda_core.schedules.formulas import elementwise


def _roles(transposed: bool) -> tuple[Role, Role]:
    """Of the op's input and of its output."""
    return ("features", "image") if transposed else ("image", "features")


def _windows(kernel: Shape, stride: Shape, padding: Shape | str, dilation: Shape) -> Windows:
    rank = len(kernel)
    stride, dilation = per_axis(rank, 1, stride=stride, dilation=dilation)
    if padding == "same":  # where the padding is odd, the end gets more
        require(set(stride) == {1}, "'padding' may be 'same' only where 'stride' is 1")
        padding = tuple(d * (k - 1) // 2 for k, d in zip(kernel, dilation))
    elif isinstance(padding, str):
        require(padding == "valid", f"'padding' is {padding!r}; use 'valid', 'same' or ints")
        padding = (0,)
    return Windows(kernel, stride, per_axis(rank, 0, padding=padding)[0], dilation)


def _channels(rank: int, transposed: bool, input: Spec, weight: Spec, groups: int) -> int:
    """The output's."""
    checks.rank(rank + 1, rank + 2, input=input)
    if weight.ndim != rank + 2 or any(n == 0 for n in weight.shape[2:]):
        raise checks.bad_shape("weight", weight, f"have {rank + 2} axes, and a tap on each")
    checks.divides(weight.shape[0], "filters of 'weight'", groups=groups)
    counts = {"features": weight.shape[0], "image": weight.shape[1] * groups}
    taken, given = (counts[role] for role in _roles(transposed))
    if input.shape[-rank - 1] != taken:
        raise ArgumentValueError(
            f"'input' has shape {input.shape}; 'weight' {weight.shape} in {groups} group(s) takes "
            f"{taken} channels"
        )
    return given


def _transposed_size(windows: Windows, counts: Shape, output_padding: Shape) -> Shape:
    (extra,) = per_axis(len(counts), 0, output_padding=output_padding)
    require(
        all(e < max(s, d) for e, s, d in zip(extra, windows.stride, windows.dilation)),
        f"'output_padding' is {extra}; it must be less than 'stride' or than 'dilation'",
    )
    size = tuple(n - pad + e for n, pad, e in zip(windows.reach(counts), windows.padding, extra))
    if any(n < 1 for n in size):
        raise ArgumentValueError(f"'padding' is {windows.padding}, which leaves a size of {size}")
    return size


def infer(
    input: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    groups: int,
    output_padding: Shape | None = None,
    *,
    rank: int,
    transposed: bool,
) -> Spec:
    checks.dtype(input.dtype, weight=weight, bias=bias)
    channels = _channels(rank, transposed, input, weight, groups)
    checks.shape((channels,), bias=bias)
    windows, size = _windows(weight.shape[2:], stride, padding, dilation), input.shape[-rank:]
    if output_padding is not None:
        size = _transposed_size(windows, size, output_padding)
    elif padding != "same":
        size = windows.counts(size, "input")
    shape = (*input.shape[: -rank - 1], channels, *size)
    if input.ndim < weight.ndim:
        return Spec(shape, input.dtype)
    return infer_convolved(input, weight, None, shape)


def infer_convolved(
    image: Spec | None, weight: Spec | None, features: Spec | None, shape: Shape
) -> Spec:
    given = [spec for spec in (image, weight, features) if spec]
    return Spec(shape, given[0].dtype, dense_strides(shape, any(map(is_channels_last, given))))


def _solve(
    p: Builder, sku: Sku, tensors: dict[Role, Ref], windows: Windows, result: Role, bias: Ref | None
) -> None:
    refs, output = [tensors[role] for role in ROLES], tensors[result]
    if len(windows.kernel) == 1:
        refs, windows = [ref.unsqueeze(2) for ref in refs], windows.with_height()
    problem = Problem(refs[0], refs[1], refs[2], windows, result)
    if not all(ref.size for ref in refs):
        p.clear(output)
    elif sku.name.endswith("depthwise"):
        return depthwise.plan(p, problem, bias)
    else:
        (cudnn.plan if sku.backend == "cudnn" else lowered.plan)(p, problem, sku.entry)
    if bias:
        elementwise(
            p, "x + b", output, x=output, b=bias.reshape(bias.size, *[1] * (output.ndim - 2))
        )


def plan(
    p: Builder,
    sku: Sku,
    input: Ref,
    weight: Ref,
    bias: Ref | None,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    output: Ref,
    *,
    transposed: bool,
) -> None:
    if input.ndim < weight.ndim:
        input, output = input.unsqueeze(0), output.unsqueeze(0)
    source, result = _roles(transposed)
    windows = _windows(weight.shape[2:], stride, padding, dilation)
    _solve(p, sku, {source: input, "weight": weight, result: output}, windows, result, bias)


def plan_convolved(p: Builder, sku: Sku, arguments: dict[str, Any], output: Ref) -> None:
    if arguments["ieee"] and sku.entry.math == "tf32":
        raise Refused("the precision rules TF32 out")
    tensors = {role: arguments[role] or output for role in ROLES}
    steps = (arguments[name] for name in ("stride", "padding", "dilation"))
    result = next(role for role in ROLES if not arguments[role])
    _solve(p, sku, tensors, Windows(tensors["weight"].shape[2:], *steps), result, None)


# A SKU is named after its planner.
plan_depthwise, plan_convolved_depthwise = plan, plan_convolved


def convolved_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    image: Value | None,
    weight: Value | None,
    features: Value | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ieee: bool = False,
) -> dict[str, Value]:
    """Each operand's is the same relation solved for it, with `grad` in the result's place."""
    given = dict(zip(ROLES, (image, weight, features)))
    found: dict[str, Value] = {}
    for wanted, operand in given.items():
        if operand and wanted in needs:
            others = (None if r == wanted else x.conj() if x else grad for r, x in given.items())
            found[wanted] = ops.convolve(*others, operand.shape, stride, padding, dilation, ieee)
    return found


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    weight: Value,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    *,
    transposed: bool,
) -> dict[str, Value]:
    source, steps = _roles(transposed)[0], _windows(weight.shape[2:], stride, padding, dilation)[1:]
    x, dy = (t.unsqueeze(0) if t.ndim < weight.ndim else t for t in (input, grad))
    wanted = {source if name == "input" else name for name in needs}
    image, features = (x, None) if source == "image" else (None, x)
    found = convolved_gradient(ops, wanted, dy, image, weight, features, *steps)
    if "input" in needs:
        found["input"] = found.pop(source).reshape(*input.shape)
    if "bias" in needs:
        found["bias"] = ops.sum(dy, (0, *range(2, dy.ndim)))
    return found
