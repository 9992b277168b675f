"""torch.vmap: one call where the op has a batch axis, else its composite, else a loop."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from baracuda_core import Preference
from baracuda_core.api.front import Front
from baracuda_core.base.errors import ArgumentValueError, UnsupportedError
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning import batching
from baracuda_core.planning.flat import Flat
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves
from baracuda_torch.tensors import TORCH_DTYPES


def mapped_call(
    front: Front,
    op: Op,
    arguments: Flat,
    axes: Sequence[int | None],
    count: int,
    prefer: Preference | None,
    saved: Saved,
) -> Flat:
    """The results, with the mapped axis first."""
    mapped, ops = [axis is not None for axis in axes], front.namespace(prefer)
    tensors = [
        t if axis is None else t.movedim(axis, 0) for t, axis in zip(arguments.tensors, axes)
    ]
    values = arguments._replace(tensors=[*map(ops.wrap, tensors)])
    specs = [*map(batching.example_of, values.tensors, mapped)]
    example = infer(op, arguments.filled(specs), lambda spec: spec)
    for owner, is_mapped in zip(arguments.owners, mapped):
        if owner in op.mutated(example.arguments) and not is_mapped:
            raise ArgumentValueError(
                f"{op.name}: under vmap every example would write to '{owner}'; map over it too"
            )
    wanted = batching.wanted_results(example, saved)

    def by_composite(*tensors: torch.Tensor) -> list[torch.Tensor]:
        values = arguments._replace(tensors=[*map(ops.wrap, tensors)])
        return [value.data for value in batching.by_composite(ops, op, values, saved)]

    def one(i: int) -> list[torch.Tensor]:
        chosen = [t[i] if is_mapped else t for t, is_mapped in zip(tensors, mapped)]
        return [*leaves(front.results(op, arguments.filled(chosen), prefer, saved))]

    if (made := batching.in_one_call(ops, op, values, mapped, count, saved)) is not None:
        return wanted._replace(tensors=[value.data for value in made])
    if count == 0:
        empty: Any = tensors[mapped.index(True)].new_empty
        none = [empty((0, *s.shape), dtype=TORCH_DTYPES[s.dtype]) for s in wanted.tensors]
        return wanted._replace(tensors=none)
    if op.entry.composite:
        with suppress(UnsupportedError):
            leading = tuple(0 if is_mapped else None for is_mapped in mapped)
            return wanted._replace(tensors=torch.vmap(by_composite, leading)(*tensors))
    return wanted._replace(tensors=[*map(torch.stack, zip(*map(one, range(count))))])
