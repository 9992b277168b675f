"""conv_general_dilated and convolve1d, as calls of `convolve`."""

from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.conv import margins
from baracuda_core.families.conv.margins import Pairs
from baracuda_core.families.gemm.contractions import rules_tf32_out

_MAX_RANK = 3


def _orders(numbers: Any, ndim: int) -> list[Shape]:
    """The axes of lhs, rhs and the result, in the order of (N, C, ...) and (O, I, ...)."""
    if numbers is None:
        return [(*range(ndim),)] * 3
    orders = [*numbers] if isinstance(numbers, tuple) else []
    if len(orders) == 3 and all(isinstance(text, str) and len(text) == ndim for text in orders):
        spatial = "".join(letter for letter in orders[1] if letter not in "OI")
        orders = [(*map(t.find, n + spatial),) for t, n in zip(orders, ("NC", "OI", "NC"))]
    axes = {*range(ndim)}
    if len(orders) != 3 or not all(
        isinstance(order, tuple) and len(order) == ndim and {*order} == axes for order in orders
    ):
        rule = f"be three orders of {ndim} axes, as ('NHWC', 'HWIO', 'NHWC') are of 4"
        raise checks.bad_value("dimension_numbers", numbers, rule)
    return orders


def _grouped(image: Value, weight: Value, feature_groups: int, batch_groups: int) -> Value:
    """Groups of the batch become groups of channels."""
    counts = {"feature_group_count": feature_groups, "batch_group_count": batch_groups}
    checks.divides(weight.shape[0], "output features of 'rhs'", **counts)
    batch, channels, *sizes = image.shape
    checks.divides(batch, "samples of 'lhs'", batch_group_count=batch_groups)
    require(
        1 in (feature_groups, batch_groups),
        "only one of 'feature_group_count' and 'batch_group_count' may exceed 1",
    )
    if channels != weight.shape[1] * feature_groups:
        rule = f"be the {channels} features of 'lhs' over the {weight.shape[1]} that 'rhs' takes"
        raise checks.bad_value("feature_group_count", feature_groups, rule)
    if batch_groups == 1:
        return image
    apart = image.reshape(batch_groups, batch // batch_groups, channels, *sizes).movedim(0, 1)
    return apart.reshape(batch // batch_groups, batch_groups * channels, *sizes)


def _adjoint_weight(ops: Ops, weight: Value, groups: int) -> Any:
    outputs, inputs, *taps = weight.shape
    turned = ops.flip(weight, (*range(2, weight.ndim),))
    turned = turned.reshape(groups, outputs // groups, inputs, *taps).movedim(1, 2)
    return turned.reshape(groups * inputs, outputs // groups, *taps)


def _correlated(
    ops: Ops, image: Value, weight: Value, groups: int, ieee: bool, pairs: Pairs, *steps: Shape
) -> Any:
    """`steps` are the strides, the image's dilation and the weight's."""
    if len(pairs) < 2:  # only planes are kept channels-last
        lifted = image.unsqueeze(2), weight.unsqueeze(2), groups, ieee, [(0, 0), *pairs]
        return _correlated(ops, *lifted, *((1, *each) for each in steps)).squeeze(2)
    strides, holes, dilation = steps
    spans = margins.dilated(weight.shape[2:], dilation)
    sizes = margins.dilated(image.shape[2:], holes)
    require(
        all(n + sum(pair) >= 0 for n, pair in zip(sizes, pairs)),
        "'padding' removes more than 'lhs' has",
    )
    shape = (image.shape[0], weight.shape[0], *margins.window_counts(sizes, pairs, spans, strides))
    cut = [span - 1 - low for span, (low, _) in zip(spans, pairs)]
    if max(strides) == 1 < max(holes) and all(n >= 0 for n in cut):
        # A transposed convolution multiplies no holes.
        adjoint = _adjoint_weight(ops, weight, groups)
        return ops.convolve(None, adjoint, image, shape, holes, cut, dilation, ieee)
    image, pairs = margins.spread(ops, image, holes, pairs, 0)
    lows = [low for low, _ in pairs]
    return ops.convolve(image, weight, None, shape, strides, lows, dilation, ieee)


def _result_dtype(dtype: DType, preferred: DType | None) -> DType:
    if preferred and (preferred.itemsize < dtype.itemsize or preferred.kind != dtype.kind):
        raise ArgumentTypeError(
            f"'preferred_element_type' is {preferred}; it must be of the kind of {dtype}, "
            "and no narrower"
        )
    return preferred or dtype


def general(
    ops: Ops,
    lhs: Value,
    rhs: Value,
    window_strides: Shape,
    padding: Any,
    lhs_dilation: Shape | None,
    rhs_dilation: Shape | None,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any,
    preferred_element_type: DType | None,
) -> Any:
    checks.dtype(lhs.dtype, rhs=rhs)
    checks.rank(*range(2, _MAX_RANK + 3), lhs=lhs)
    checks.rank(lhs.ndim, rhs=rhs)
    dtype, orders = (
        _result_dtype(lhs.dtype, preferred_element_type),
        _orders(dimension_numbers, lhs.ndim),
    )
    image, weight = (x.to(dtype).permute(*order) for x, order in zip((lhs, rhs), orders))
    if any(n == 0 for n in weight.shape[2:]):
        raise checks.bad_shape("rhs", rhs, "have a tap on each spatial axis")
    image = _grouped(image, weight, feature_group_count, batch_group_count)
    strides, holes, dilation = margins.steps(
        lhs.ndim - 2,
        window_strides=window_strides,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
    )
    if isinstance(padding, str) and any(step != 1 for step in holes):
        raise checks.bad_value("padding", padding, "be pairs of ints where 'lhs' is dilated")
    spans = margins.dilated(weight.shape[2:], dilation)
    pairs = margins.pairs_of(padding, image.shape[2:], spans, strides)
    groups, ieee = feature_group_count * batch_group_count, rules_tf32_out(precision)
    features = _correlated(ops, image, weight, groups, ieee, pairs, strides, holes, dilation)
    return features.permute(*map(orders[2].index, range(lhs.ndim)))


def convolve1d(
    ops: Ops, a: Value, v: Value, mode: str, precision: Any, preferred_element_type: DType | None
) -> Any:
    checks.rank(1, a=a, v=v)
    checks.one_of(("full", "same", "valid"), mode=mode)
    require(a.size != 0 and v.size != 0, "'a' and 'v' must not be empty")
    # No integer holds both a uint64 and a signed one; JAX then takes float64, as for int64.
    dtype = dtypes.promote_types(
        *(dtypes.int64 if x.dtype is dtypes.uint64 else x.dtype for x in (a, v))
    )
    dtype = _result_dtype(dtype.inexact_of_size, preferred_element_type)
    a, v = (x.to(dtype).reshape(1, 1, x.size) for x in ((v, a) if a.size < v.size else (a, v)))
    padding = {"full": [(v.size - 1,) * 2], "same": "SAME_LOWER", "valid": "VALID"}[mode]
    made = ops.conv_general_dilated(a, ops.flip(v, 2), 1, padding, precision=precision)
    return made.reshape(made.size)
