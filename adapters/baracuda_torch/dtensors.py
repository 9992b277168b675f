"""Ops on DTensors: each rank runs the op on its shards, along the registry's batch axes.

Autograd sees the local call. Between `to_local` and `from_local`, what several ranks hold alike has
a gradient that is the sum of theirs. So an all-reduce is its own transpose, that of an all-gather
is a reduce-scatter, and the gradient of a replicated operand is Partial.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from baracuda_core import Preference
from baracuda_core.api.front import Front, Values
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op
from baracuda_core.planning import call_text
from baracuda_core.planning.flat import Flat, flatten, flatten_arguments
from baracuda_core.planning.inference import infer
from baracuda_core.planning.sharding import Labels, MeshAxes, Splits, Total
from baracuda_core.planning.spmd.labels import ProgramSplits
from baracuda_torch.tensors import TORCH_DTYPES, spec_of

_COLLECTIVES: Any = torch.ops._c10d_functional  # which have gradients, and can be traced


class _Gate(torch.autograd.Function):
    """The identity. Its gradient is zeros unless it `counts`, and is never None, which
    `redistribute` cannot take."""

    @staticmethod
    def forward(ctx: Any, local: Tensor, counts: bool) -> Tensor:
        ctx.counts = counts
        return local.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad if ctx.counts else torch.zeros_like(grad), None


def _gated(local: Tensor, counts: bool = True) -> Tensor:
    gate: Any = _Gate
    return gate.apply(local, counts) if torch.is_grad_enabled() and local.requires_grad else local


class _Rank:
    """What one rank does with its shards: the `Devices` of a program."""

    def __init__(
        self, front: Front, op: Op, prefer: Preference | None, mesh: DeviceMesh, axes: MeshAxes
    ) -> None:
        self.front, self.op, self.prefer, self.mesh, self.axes = front, op, prefer, mesh, axes
        self.pieces = {label: prod(map(mesh.size, dims)) for label, dims in axes.items()}
        self.device = "cpu"
        self._used = {dim for dims in axes.values() for dim in dims}

    def _shards(self, labels: Labels) -> dict[int, Placement]:
        split = enumerate(self.axes.get(label or "", ()) for label in labels)
        return {dim: Shard(axis) for axis, dims in split for dim in dims}

    def _placements(self, given: dict[int, Placement]) -> tuple[Placement, ...]:
        return tuple(given.get(dim, Replicate()) for dim in range(self.mesh.ndim))

    def local(self, x: Tensor, labels: Labels) -> Tensor:
        if not isinstance(x, DTensor):
            return self.local(DTensor.from_local(x, self.mesh), labels) if x.requires_grad else x
        if any(placement.is_partial() for placement in x.placements):
            x = _reduced(x)
        shards = self._shards(labels)
        of_gradient = self._placements({dim: Partial() for dim in self._used} | shards)
        if x.placements != self._placements(shards):
            x = x.redistribute(placements=self._placements(shards))
        self.device = spec_of(x).device
        return _gated(x.to_local(grad_placements=of_gradient))

    def whole(self, local: Tensor, labels: Labels) -> DTensor:
        shards = self._shards(labels)
        # Each replica of a result is given the whole gradient, and only the first passes it on.
        local = _gated(local, not any(map(self.mesh.get_local_rank, self._used - shards.keys())))
        return DTensor.from_local(local, self.mesh, self._placements(shards))

    def fused(self, values: list[Any]) -> Sequence[Any]:
        flat = flatten_arguments(self.op, [*values[:-1], self.device])
        values = flat.filled([x.data for x in flat.tensors])
        outputs: list[Any] = self.front.results(self.op, values, self.prefer, False)[0]
        return outputs

    def _across(self, dim: int, collective: Any, x: Tensor, *options: Any) -> Any:
        group = self.mesh.get_group(dim).group_name
        return _COLLECTIVES.wait_tensor(collective(x.contiguous(), *options, group))

    def gathered(self, axis: int, label: str, array: Tensor) -> Tensor:
        for dim in reversed(self.axes[label]):
            gather, size = _COLLECTIVES.all_gather_into_tensor, self.mesh.size(dim)
            array = self._across(dim, gather, array.movedim(axis, 0), size).movedim(0, axis)
        return array

    def sliced(self, axis: int, label: str, array: Tensor) -> Tensor:
        for dim in self.axes[label]:
            length = array.shape[axis] // self.mesh.size(dim)
            array = array.narrow(axis, self.mesh.get_local_rank(dim) * length, length)
        return array

    def totalled(self, total: Total, array: Tensor, weight: Any = 1) -> Tensor:
        def summed(x: Tensor) -> Tensor:
            for dim in (dim for label in total.over for dim in self.axes[label]):
                x = self._across(dim, _COLLECTIVES.all_reduce, x, "sum")
            return x

        terms = array.to(TORCH_DTYPES[spec_of(array).dtype.wide])
        if total.kind != "sum":  # a piece's mean of no samples is NaN, and counts for nothing
            weight = torch.as_tensor(weight, device=array.device).detach()
            terms = torch.where(weight == 0, 0, terms * weight) / summed(weight)
        return (terms if total.kind == "share" else summed(terms)).to(array.dtype)


def _reduced(x: DTensor) -> DTensor:
    """Through a local tensor, so that each term gets the whole gradient and no Partial one."""
    placements = [Replicate() if each.is_partial() else each for each in x.placements]
    local = x.redistribute(placements=placements).to_local()
    return DTensor.from_local(local, x.device_mesh, placements, shape=x.shape, stride=x.stride())


def _mesh(op: Op, arguments: Flat) -> DeviceMesh:
    mesh = next(x.device_mesh for x in arguments.tensors if isinstance(x, DTensor))
    for name, x in zip(arguments.owners, arguments.tensors):
        if not isinstance(x, DTensor) and x.numel() != 1:
            raise ArgumentTypeError(
                f"{op.name}: '{name}' is a plain tensor among DTensors, and may be a shard or a "
                "replica; say which with DTensor.from_local"
            )
        if isinstance(x, DTensor) and x.device_mesh != mesh:
            raise ArgumentValueError(f"{op.name}: '{name}' is on {x.device_mesh}, not on {mesh}")
    return mesh


def _sharded_over(x: Tensor) -> list[tuple[int, ...]]:
    """The mesh's dimensions, for each axis."""
    placements = [*enumerate(x.placements)] if isinstance(x, DTensor) else []
    plain = [(dim, each.dim) for dim, each in placements if type(each) is Shard]
    return [tuple(dim for dim, at in plain if at == axis) for axis in range(x.ndim)]


@lru_cache(maxsize=1024)
def _splits(op: Op, text: str, kinds: Sequence[tuple[Any, ...]], sizes: Sequence[int]) -> Splits:
    values = call_text.read(text, [Spec(*kind) for kind in kinds], sizes)
    flat = flatten_arguments(op, ["cpu" if n == "device" else x for n, x in zip(op.names, values)])
    return ProgramSplits(flat) if op.name == "fused" else Splits(op, flat)


def results(front: Front, op: Op, values: Values, prefer: Preference | None) -> list[Any]:
    """As `Front.results`, with nothing saved."""
    mesh = _mesh(op, flatten_arguments(op, values))
    call = infer(op, values, spec_of)  # a bad call fails before any rank waits for it
    template, tensors, sizes = call_text.abstracted(op, values)
    text, specs = call_text.write(template), [*map(spec_of, tensors)]
    is_symbolic = sizes or any(type(n) is not int for spec in specs for n in spec.shape)
    kinds = tuple((spec.shape, spec.dtype) for spec in specs)
    splits = (_splits.__wrapped__ if is_symbolic else _splits)(op, text, kinds, tuple(sizes))
    outputs = flatten(op.results, op.asked(call.results, False))
    shown = len(outputs.tensors)
    axes = splits.mesh_axes(specs, [*map(_sharded_over, tensors)], mesh.shape, shown)
    rank = _Rank(front, op, prefer, mesh, axes)
    shards = [*map(rank.local, tensors, splits.operands)]
    if isinstance(splits, ProgramSplits):
        made = splits.run(rank, shards, shown)
    else:
        piece = splits.of_piece(op, call_text.read(text, shards, sizes), rank.pieces)
        weighs = splits.weights is not None
        made = flatten(op.results, front.results(op, piece, prefer, weighs)).tensors
        made = splits.totalled(made, shown, rank.pieces, rank.totalled)
    mutated = op.mutated(call.arguments)
    for (name, _), x, shard, labels in zip(call.tensors, tensors, shards, splits.operands):
        if name in mutated and isinstance(x, DTensor):
            with torch.no_grad():
                x.copy_(rank.whole(shard, labels).redistribute(placements=x.placements))
    return outputs.filled([*map(rank.whole, made, splits.results)])


def agreed(key: Tensor, beside: DTensor) -> Tensor:
    """The first rank's random key, since replicas must draw alike."""
    mesh = beside.device_mesh
    if isinstance(key, DTensor):
        return key
    keys = DTensor.from_local(key, mesh, [Shard(0)] * mesh.ndim)
    return keys.redistribute(placements=[Replicate()] * mesh.ndim)[: len(key)]
