"""interpolate and its backward pass."""

from math import floor
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.image.filters import Axis
from baracuda_core.families.image.memory_format import in_format_of, is_channels_last
from baracuda_core.families.image.resampling import resample

# The filter of each mode, and the numbers of spatial axes that it takes.
_MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "nearest-exact": ("nearest-exact", (1, 2, 3)),
    "area": ("area", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
}
_LONGEST_AXIS = 2**31 - 2**26
Factors = tuple[float, ...] | None


def infer(
    input: Spec,
    size: Shape | None,
    scale_factor: Factors,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Spec:
    checks.one_of(_MODES, mode=mode)
    (kind, ranks), rank = _MODES[mode], input.ndim - 2
    if rank not in ranks:
        axes = " or ".join(map(str, ranks))
        raise checks.bad_shape("input", input, f"have {axes} axes after (N, C) for mode {mode!r}")
    if not input.dtype.inexact and not mode.startswith("nearest"):
        raise ArgumentTypeError(f"'input' is {input.dtype}; mode {mode!r} needs floating point")
    smooth = kind in ("linear", "cubic", "lanczos")
    if align_corners is not None and not smooth:
        raise checks.bad_value("align_corners", align_corners, f"be None for mode {mode!r}")
    if antialias and not (smooth and rank == 2):
        raise checks.bad_value("antialias", antialias, f"be False for mode {mode!r}")
    if mode == "lanczos":
        require(
            antialias and not align_corners, "lanczos needs 'antialias', and no 'align_corners'"
        )
    require((size is None) != (scale_factor is None), "pass either 'size' or 'scale_factor'")
    if size is not None:
        require(not recompute_scale_factor, "'recompute_scale_factor' does not apply to 'size'")
        (size,) = checks.per_axis(rank, None, size=size)
    else:
        (factors,) = checks.per_axis(rank, None, scale_factor=scale_factor)
        require(all(0 < f < _LONGEST_AXIS for f in factors), "'scale_factor' must be positive")
        size = tuple(floor(n * factor) for n, factor in zip(input.shape[2:], factors))
    for name, sizes in (("'input'", input.shape[2:]), ("the result, by 'size',", size)):
        if not all(type(n) is not int or 0 < n < _LONGEST_AXIS for n in sizes):
            rule = f"each must lie in [1, {_LONGEST_AXIS - 1}]"
            raise ArgumentValueError(f"{name} has the spatial sizes {sizes}; {rule}")
    return in_format_of(input, (*input.shape[:2], *size))


def _axis(
    n: int, m: int, factor: float | None, mode: str, align_corners: bool, antialias: bool
) -> Axis | None:
    kind = _MODES[mode][0]
    if align_corners:
        scale = (n - 1) / (m - 1) if m > 1 else 0
    else:
        scale = 1 / factor if factor else n / m
    # PyTorch copies an axis that keeps its length whatever the factor, but for plain bicubic.
    if n == m and (scale == 1 or kind != "cubic" or antialias):
        return None
    return Axis(n, m, scale, kind, align_corners, antialias)


def plan(
    p: Builder,
    input: Ref,
    scale_factor: Factors,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    output: Ref,
    transposed: bool = False,
) -> None:
    rank = input.ndim - 2
    given = None if recompute_scale_factor else scale_factor
    (factors,) = checks.per_axis(rank, None, scale_factor=given)
    before, after = (ref.shape[2:] for ref in ((output, input) if transposed else (input, output)))
    if mode == "area" and not transposed and not any(n % m for n, m in zip(before, after)):
        getattr(p.ops, f"adaptive_avg_pool{rank}d")(input, after, out=output)  # it needs no weights
        return
    axes = [
        _axis(*sizes, mode, bool(align_corners), antialias) for sizes in zip(before, after, factors)
    ]
    if is_channels_last(input):
        resample(p, output.movedim(1, -1), input.movedim(1, -1), 1, axes, transposed)
    else:
        resample(p, output, input, 2, axes, transposed)


def gradient(
    ops: Ops,
    grad: Value,
    input_spec: Spec,
    scale_factor: Factors,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Any:
    options = scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return ops.interpolate_backward(grad, input_spec.shape, *options)


def infer_backward(input: Spec, shape: Shape) -> Spec:
    return in_format_of(input, shape)
