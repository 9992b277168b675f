"""moe_permute and moe_unpermute. A choice is one of a token's k experts."""

from math import prod
from typing import NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.families import checks
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.ir.functions import Array, cast

_SOURCE = "moe/permute.cu"
_THREADS, _ORDER_THREADS = 128, 1024
_MAX_CHOICES = 2**31 - 2**26


def check_choices(name: str, indices: Spec, weights: Spec | None = None) -> None:
    checks.indices(**{name: indices})
    checks.axes("tokens, k", **{name: indices})
    if indices.size >= _MAX_CHOICES:
        raise checks.bad_shape(name, indices, "have few enough elements for int32 offsets")
    checks.kind("float", weights=weights)
    checks.shape(indices.shape, weights=weights)


def order_choices(
    p: Builder,
    ids: Ref,
    offsets: Ref,
    row_of_choice: Ref | None,
    choice_of_row: Ref | None,
    token_of_row: Ref | None,
    blanks: Ref | None = None,
    past_last: bool = False,
) -> None:
    """Gives each choice a row, by expert and then in order. Those of no expert come last: their
    id is -1 or, if `past_last`, the number of experts.

    Only kernels need `blanks`: the host raises at a bad id before it computes anything.
    """
    experts, k, fault = offsets.size - 1, ids.shape[1], p.bad_index("ids")
    results = offsets, row_of_choice, choice_of_row, token_of_row

    def on_host(chosen: Array, *arrays: Array | None) -> None:
        checks.host_indices(chosen, experts + past_last, fault, start=-1)
        keys = np.where(chosen < 0, experts, chosen).ravel()
        order = np.argsort(keys, kind="stable")
        starts = np.searchsorted(keys[order], np.arange(experts + 1))
        for array, values in zip(arrays, (starts, np.argsort(order), order, order // max(k, 1))):
            if array is not None:
                array[...] = values.reshape(array.shape)

    if p.on_host:
        p.host(on_host, ids, *results)
    else:
        kernel = Kernel(_SOURCE, f"order_choices<{ids.dtype.ctype}>")
        arguments = (
            p.dense(ids),
            i32(ids.size),
            i32(k),
            i32(experts if past_last else -1),
            p.raising(fault),
        )
        p.launch(kernel, experts + 1, _ORDER_THREADS, *arguments, *results, blanks)


def infer_permute(x: Spec, ids: Spec, num_experts: int) -> tuple[Spec, Spec, Spec]:
    check_choices("ids", ids)
    checks.positive(num_experts=num_experts)
    checks.shape((ids.shape[0], "features"), x=x)
    rows, offsets = Spec((ids.size, x.shape[1]), x.dtype), Spec((num_experts + 1,), dtypes.int32)
    return rows, offsets, Spec(ids.shape, dtypes.int32)


def plan_permute(p: Builder, x: Ref, ids: Ref, rows: Ref, offsets: Ref, permutation: Ref) -> None:
    tokens = p.empty((ids.size,), dtypes.int32)
    order_choices(p, ids, offsets, permutation, None, tokens)
    lost = p.fault(f"'ids' holds an index that is out of range for {offsets.size - 1} experts")
    gather(p, rows, x, Lookup.of_slices(tokens, 0, 2, lost))


def infer_unpermute(rows: Spec, permutation: Spec, weights: Spec | None) -> Spec:
    check_choices("permutation", permutation, weights)
    checks.rank(2, rows=rows)
    return Spec((permutation.shape[0], rows.shape[1]), rows.dtype)


def plan_unpermute(
    p: Builder, rows: Ref, permutation: Ref, weights: Ref | None, output: Ref
) -> None:
    combine(p, output, rows, permutation, weights)


class Chosen(NamedTuple):
    """The row of a choice that names none of the experts is not read."""

    ids: Ref
    experts: int
    bias: Ref | None = None  # a row for each expert


def combine(
    p: Builder,
    output: Ref,
    rows: Ref,
    permutation: Ref,
    weights: Ref | None,
    chosen: Chosen | None = None,
) -> None:
    """output[t] = the sum over j of weights[t, j] * (rows[permutation[t, j]] + its bias)."""
    weights, fault = weights and p.dense(weights, dtypes.float32), p.bad_index("permutation")
    ids, count, bias = chosen or (None, 0, None)

    def on_host(y: Array, x: Array, places: Array, *optional: Array | None) -> None:
        checks.host_indices(places, len(x), fault)
        (scales, experts, added), terms = optional, cast(x[places], dtypes.float32)
        live = ... if experts is None else (experts >= 0) & (experts < count)
        if experts is not None and added is not None:
            terms[live] += cast(added[experts[live]], dtypes.float32)
        if scales is not None:
            terms[live] *= scales[live][..., None]
        y[...] = cast(terms.sum(1, where=True if live is ... else live[..., None]), rows.dtype)

    if p.on_host:
        p.host(on_host, output, rows, permutation, weights, ids, bias)
        return
    vec = layout.aligned_width(VECTOR_BYTES // rows.dtype.itemsize, rows.shape[1])
    packs = [rows.shape[1] // vec, output.shape[0]]
    index = layout.index_type(packs)
    types = rows.dtype.ctype, permutation.dtype.ctype, ids.dtype.ctype if ids else "void"
    p.launch(
        Kernel(_SOURCE, f"combine_rows<{', '.join(types)}, {vec}, {index}>"),
        ceil_div(prod(packs), _THREADS),
        _THREADS,
        *(p.dense(rows), rows.shape[0], p.dense(permutation), weights, i32(permutation.shape[1])),
        *(ids and p.dense(ids), count, bias and p.dense(bias)),
        *(layout.shape_argument(index, packs), p.raising(fault), output),
    )
