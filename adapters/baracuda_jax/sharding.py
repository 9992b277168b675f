"""The primitive's lowering: on several devices, each runs the op on its piece of the batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any

import jax
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    CompoundFactor,
    SdyShardingRule,
    custom_partitioning,
)
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, use_abstract_mesh

from baracuda_core import __version__
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.planning import call_text
from baracuda_core.planning.sharding import Labels, MeshAxes, Splits
from baracuda_core.planning.spmd.labels import ProgramSplits
from baracuda_jax import custom_call
from baracuda_jax.arrays import has_x64, spec_of, type_of
from baracuda_jax.autodiff import TANGENTS
from baracuda_jax.call import Call
from baracuda_jax.primitive import PRIMITIVE, bind
from baracuda_jax.shard import Shard


class _Split:
    def __init__(self, call: Call, arrays: Sequence[Any]) -> None:
        self.call, self.specs, self.x64 = call, [*map(spec_of, arrays)], has_x64()
        arguments, is_program = call.arguments(self.specs), call.op.name == "fused"
        self.splits = splits = (
            ProgramSplits(arguments)
            if is_program
            else Splits(call.op, arguments, call.saved or True)
        )
        results, written = call.layout(arrays)
        self.shown = len(results.tensors)  # the outputs come before the saved results
        self.labels = splits.results[: self.shown] + [splits.operands[i] for i in written]
        self.shapes = [s.shape for s in (*results.tensors, *(self.specs[i] for i in written))]

    def mesh_axes(self, mesh: Any, specs: Sequence[PartitionSpec]) -> MeshAxes:
        return self.splits.mesh_axes(self.specs, specs, mesh.shape, self.shown)

    def rule(self) -> Any:
        """For Shardy, which propagates shardings along the factors that arrays share."""
        fresh = (f"own{i}" for i in count())
        sizes: dict[str, Any] = {}
        shared = {label: f"batch{i}" for i, label in enumerate(self.splits.lengths)}

        def factor(label: str | None, size: int) -> Any:
            if label is None:
                return next(fresh)
            if size == self.splits.lengths[label]:
                return shared[label]
            sizes[minor := next(fresh)] = size // self.splits.lengths[label]
            return CompoundFactor(shared[label], minor)

        def mappings(labels: Sequence[Labels], shapes: Sequence[Any]) -> Any:
            return tuple(ArrayMapping(*map(factor, *pair)) for pair in zip(labels, shapes))

        operands = mappings(self.splits.operands, [spec.shape for spec in self.specs])
        return SdyShardingRule(operands, mappings(self.labels, self.shapes), **sizes)

    def partitioned(self, whole: Callable[..., Any], device: str) -> Callable[..., Any]:
        """JAX puts only the partitioner's address in the program, by which its persistent cache
        could take one op for another. So the call also carries a digest of what it is."""
        function, call = custom_partitioning(whole), self.call
        function.def_partition(partial(self.partition, device), sharding_rule=self.rule())
        weak = [spec.weak for spec in self.specs]
        what = __version__, call.op.name, call.text, call.prefer, call.saved, call.orders, weak

        def marked(*arrays: Any) -> Any:
            with set_xla_metadata(baracuda=sha256(repr((what, self.x64)).encode()).hexdigest()):
                return function(*arrays)

        return marked

    def partition(self, device: str, mesh: Any, operands: Sequence[Any], _: Any) -> Any:
        axes = self.mesh_axes(mesh, [operand.sharding.spec for operand in operands])
        results, arguments = (
            [_sharding(mesh, axes, labels) for labels in group]
            for group in (self.labels, self.splits.operands)
        )

        def piece(*arrays: Any) -> list[Any]:
            # XLA may ask from a thread of its own, or under the caller's mesh, which is not ours.
            with jax.enable_x64(self.x64), use_abstract_mesh(AbstractMesh((), ())):
                return self._piece(Shard(self.call, device, mesh, axes), arrays)

        return mesh, piece, results, tuple(arguments)

    def _piece(self, shard: Shard, arrays: Sequence[Any]) -> list[Any]:
        call, splits = self.call, self.splits
        if isinstance(splits, ProgramSplits):
            return splits.run(shard, arrays, self.shown)
        text = call_text.write(splits.of_piece(call.op, call_text.parsed(call.text), shard.pieces))
        saved = call.saved or splits.weights is not None
        made = shard.run(text, saved, arrays, self.specs)
        results = splits.totalled(made, self.shown, shard.pieces, shard.totalled)
        return results + made[len(made) - len(self.labels) + self.shown :]


def _sharding(mesh: Any, axes: MeshAxes, labels: Labels) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*(axes.get(label or "") for label in labels)))


def _device(platform: str) -> str | None:
    """None where this machine has none, as it may for an export."""
    if platform == "cpu":
        return "cpu"
    with suppress(RuntimeError):
        return f"cuda:{jax.devices(platform)[0].local_hardware_id}"
    return None


def _lowered(platform: str, context: Any, *operands: Any, call: Call) -> Any:
    module = context.module_context
    placement, device = module.axis_context, _device(platform)
    devices = getattr(placement, "device_assignment", None) or ()
    # Within shard_map, each device may take its own branches, so they cannot be made to agree.
    peers = () if getattr(placement, "manual_axes", ()) and placement.mesh.size > 1 else None

    def whole(*arrays: Any) -> list[Any]:
        specs = [*map(spec_of, arrays)]
        if not device or call.sizes or any(is_symbolic(n) for x in specs for n in x.shape):
            return custom_call.run_late(call, platform, arrays, specs)
        return custom_call.run(call, device, arrays, specs, peers)

    function: Any = whole
    # A partitioner calls Python, which an exported program cannot.
    exported = module.lowering_parameters.for_export
    if len(devices) > 1 and placement.abstract_mesh is not None and device and not exported:
        if (split := _Split(call, context.avals_in)).splits.lengths:
            function = split.partitioned(whole, device)
        elif call.op.backends == {"composite"} and call.op.name != "fused":
            function = call.by_composite
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def placed(call: Call, arrays: Sequence[Any]) -> list[Any]:
    """`bind`, for arrays whose types may hold explicit shardings."""
    shardings = [type_of(array).sharding for array in arrays]
    mesh = next((s.mesh for s in shardings if any(s.spec)), None)
    if mesh is None:
        return bind(call, arrays)
    split = _Split(call, arrays)
    axes = split.mesh_axes(mesh, [sharding.spec for sharding in shardings])
    results = [_sharding(mesh, axes, labels) for labels in split.labels]
    function: Callable[..., list[Any]] = jax.sharding.auto_axes(
        lambda *arrays: bind(call, arrays), axes=mesh.explicit_axes, out_sharding=results
    )
    return function(*arrays)


for _platform in ("cpu", "cuda"):
    mlir.register_lowering(PRIMITIVE, partial(_lowered, _platform), platform=_platform)
prim_requires_devices_during_lowering.update((PRIMITIVE, TANGENTS))
