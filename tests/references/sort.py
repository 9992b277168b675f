"""References of the sort family. Where PyTorch leaves ties open, a stable sort settles them."""

import torch
from torch.utils._pytree import tree_map_only

from references.jax_bridge import from_jax


def topk(input, k, dim=-1, largest=True, sorted=True):
    if not input.ndim:
        return torch.topk(input, k, dim, largest)
    values, indices = torch.sort(input, dim=dim, descending=largest, stable=True)
    values, indices = values.narrow(dim, 0, k), indices.narrow(dim, 0, k)
    if input.dtype != torch.bool:
        theirs = torch.topk(input, k, dim, largest).values
        torch.testing.assert_close(values, theirs, rtol=0, atol=0, equal_nan=True)
    return values, indices


def _at(input, dim, keepdim, indices, theirs):
    """The elements at `indices`, which keep the axis. They must be PyTorch's values."""
    values = input.gather(dim, indices)
    torch.testing.assert_close(values, theirs.values, rtol=0, atol=0, equal_nan=True)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def kthvalue(input, k, dim=-1, keepdim=False):
    theirs = torch.kthvalue(input, k, dim, True)
    order = torch.argsort(input, dim=dim, stable=True)
    return _at(input, dim, keepdim, order.narrow(dim, k - 1, 1) if input.ndim else order, theirs)


def mode(input, dim=-1, keepdim=False):
    theirs = torch.mode(input, dim, True)
    places = (input == theirs.values).cumsum(dim).argmax(dim, keepdim=True)
    return _at(input, dim, keepdim, places, theirs)


def _moving(value, like):
    """PyTorch's `value`, which has no derivative, with that of `like`."""
    if not like.requires_grad:
        return value
    return value + (like - like.detach())


def _distinct(function, input, return_inverse, return_counts, dim):
    values, inverse, counts = function(
        input.detach(), return_inverse=True, return_counts=True, dim=dim
    )
    if input.requires_grad and input.numel():
        rows = input.flatten() if dim is None else input.movedim(dim, 0)
        sums = rows.new_zeros(len(counts), *rows.shape[1:]).index_add(0, inverse.flatten(), rows)
        values = _moving(values, (sums.movedim(0, -1) / counts).movedim(-1, dim or 0))
    return values, inverse if return_inverse else None, counts if return_counts else None


def _unique_pairs(input, dim, **options):
    """PyTorch orders no complex numbers, but it does order rows of two parts."""
    pairs = torch.view_as_real(input.flatten() if dim is None else input)
    values, inverse, counts = torch.unique(pairs, dim=dim or 0, **options)
    inverse = inverse.view(input.shape) if dim is None else inverse
    return torch.view_as_complex(values.contiguous()), inverse, counts


def unique(input, sorted=True, return_inverse=False, return_counts=False, dim=None):
    function = _unique_pairs if input.is_complex() else torch.unique
    return _distinct(function, input, return_inverse, return_counts, dim)


def unique_consecutive(input, return_inverse=False, return_counts=False, dim=None):
    return _distinct(torch.unique_consecutive, input, return_inverse, return_counts, dim)


def bincount(input, weights=None, minlength=0):
    if weights is None or not weights.requires_grad:
        return torch.bincount(input, weights, minlength)
    sums = torch.bincount(input, weights.detach(), minlength)
    return _moving(sums, torch.zeros_like(sums).index_add(0, input.long(), weights.to(sums.dtype)))


def _moving_grid(hist, edges, points, bins, bounds, weight, density):
    weight = points.new_ones(len(points)) if weight is None else weight.flatten()
    alone = [torch.histogramdd(point[None], edges).hist for point in points.detach()]
    sums = torch.tensordot(weight, torch.stack(alone), 1) if alone else hist + weight.sum()
    lines, volume = [], 1
    for d, (x, line) in enumerate(zip(points.T, edges)):
        if torch.is_tensor(bins[d]):
            line = bins[d] * 1
        elif bounds is None and len(x):
            steps = torch.linspace(0, 1, len(line), dtype=x.dtype)
            line = _moving(line, x.amin().lerp(x.amax(), steps))
        lines.append(line)
        volume = torch.as_tensor(volume)[..., None] * line.diff()
    return _moving(hist, sums / sums.sum() / volume if density else sums), lines


def _detached(tree):
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def histogram(input, bins=100, *, range=None, weight=None, density=False):
    options = {"density": density} | ({} if range is None else {"range": range})
    hist, edges = torch.histogram(*_detached((input, bins)), weight=_detached(weight), **options)
    hist, (edges,) = _moving_grid(
        hist, [edges], input.reshape(-1, 1), [bins], range, weight, density
    )
    return hist, edges


def histogramdd(input, bins, *, range=None, weight=None, density=False):
    options = {"density": density} | ({} if range is None else {"range": range})
    hist, edges = torch.histogramdd(*_detached((input, bins)), weight=_detached(weight), **options)
    each = [bins] * len(edges) if isinstance(bins, int) else bins
    return _moving_grid(hist, edges, input.flatten(0, -2), each, range, weight, density)


def isin(elements, test_elements, **options):
    """PyTorch's takes no bools."""
    operands = tree_map_only(torch.Tensor, lambda x: x * 1, (elements, test_elements))
    return torch.isin(*operands, **options)


def histc(input, *args, **kwargs):
    """On the CPU PyTorch takes no integers, and rounds the arithmetic of halves."""
    wide = torch.promote_types(input.dtype, torch.float32) if input.is_floating_point() else float
    return torch.histc(input.detach().to(wide), *args, **kwargs).to(input.dtype)


interp, lexsort = from_jax("numpy.interp"), from_jax("numpy.lexsort")


def sort_key_val(keys, values, dimension=-1, is_stable=True):
    return from_jax("lax.sort_key_val")(keys, values, dimension, True)


def approx_max_k(operand, k, reduction_dimension=-1, *args, **kwargs):
    """JAX's is exact on the CPU, and leaves ties open."""
    theirs, _ = from_jax("lax.approx_max_k")(operand, k, reduction_dimension, *args, **kwargs)
    values, indices = topk(operand, k, reduction_dimension)
    torch.testing.assert_close(values, theirs, rtol=0, atol=0, equal_nan=True)
    return values, indices.int()
