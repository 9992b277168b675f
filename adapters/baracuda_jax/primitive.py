"""The one primitive that stands for every op. Other modules give it its rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.sharding import NamedSharding, PartitionSpec

from baracuda_jax.arrays import has_x64, narrowed, varying_axes, varying_over
from baracuda_jax.call import Call

PRIMITIVE: Any = Primitive("baracuda")
PRIMITIVE.multiple_results = True


def bind(call: Call, arrays: Sequence[Any]) -> list[Any]:
    axes = varying_axes(arrays)
    return list(PRIMITIVE.bind(*(varying_over(axes, array) for array in arrays), call=call))


def _result_types(*avals: Any, call: Call) -> list[Any]:
    results, written = call.layout(avals)
    meshes = (aval.sharding.mesh for aval in avals if not aval.sharding.mesh.empty)
    mesh, x64 = next(meshes, jax.sharding.get_abstract_mesh()), has_x64()
    shared: dict[str, Any] = {"sharding": NamedSharding(mesh, PartitionSpec())}
    if avals:
        shared["manual_axis_type"] = avals[0].manual_axis_type
    specs = [narrowed(spec, x64) for spec in results.tensors]
    types = [(s.shape, s.dtype.numpy) for s in specs]
    types += [(avals[i].shape, avals[i].dtype) for i in written]
    return [jax.core.ShapedArray(*pair, **shared) for pair in types]


@lru_cache(maxsize=4096)
def _compiled(call: Call) -> Any:
    """Marked as JAX marks a primitive's own run, which `debug_nans` names and does not repeat."""

    def run(*arrays: Any) -> list[Any]:
        return bind(call, arrays)

    run.__qualname__, vars(run)["_apply_primitive"] = call.op.name, True
    return jax.jit(run)


def _run(*arrays: Any, call: Call) -> Any:
    call, operands, _ = call.without_numbers(arrays)
    with jax.disable_jit(False):
        return _compiled(replace(call, eager=True))(*operands)


PRIMITIVE.def_abstract_eval(_result_types)
PRIMITIVE.def_impl(_run)
