"""The parallel ops under shard_map, on JAX's host devices and on one GPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, PartitionSpec

import baracuda_jax as bj
from references.parallel import CASES


def spec(axis, first=None):
    names = [first, None, None, None]
    if axis is not None:
        names[axis] = "ranks"
    return PartitionSpec(*names[: (axis or 0) + 1]) if any(names) else PartitionSpec()


def check(case, devices, specs, check_vma=True):
    mesh, size = Mesh(devices, ("data", "ranks")), devices.shape[1]
    shards = [case.shards(case.tensors(), rank, size) for rank in range(size)]
    dtype = str(case.dtype).removeprefix("torch.")
    *inputs, cotangent = (
        np.asarray((parts[0] if axis is None else torch.cat(parts, axis)).float()).astype(
            jnp.dtype(dtype)
        )
        for parts, axis in zip(zip(*shards), case.axes)
    )
    op = partial(getattr(bj, case.op), **case.options, group="ranks")
    function = jax.shard_map(
        op, mesh=mesh, in_specs=tuple(specs[:-1]), out_specs=specs[-1], check_vma=check_vma
    )

    @jax.jit
    def both_passes(inputs, cotangent):
        y, pull = jax.vjp(function, *inputs)
        return *pull(cotangent), y

    found = both_passes(inputs, cotangent)
    assert all(x.dtype == dtype for x in found)
    found = [torch.tensor(np.asarray(x, np.float32)).to(case.dtype) for x in found]
    for rank in range(size):
        own = [
            x if axis is None else x.chunk(size, axis)[rank] for x, axis in zip(found, case.axes)
        ]
        case.assert_right(own, rank, size)


def host_devices(*shape):
    return np.array(jax.devices("cpu")[: np.prod(shape)]).reshape(shape)


@pytest.mark.parametrize("size", [2, 4, pytest.param(1, marks=pytest.mark.gpu, id="gpu")])
@pytest.mark.parametrize("name", CASES)
def test_equals_one_device(name, size):
    devices = np.array([jax.devices("gpu")[:1]]) if size == 1 else host_devices(1, size)
    check(CASES[name], devices, [spec(axis) for axis in CASES[name].axes])


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("name", ["column", "row", "ring-causal"])
def test_beside_a_data_axis(name, check_vma):
    case = CASES[name]
    if case.op != "ring_attention":
        case = case._replace(shapes=((4, 5, 16), *case.shapes[1:3], (4, 5, 24)))
    specs = [spec(axis, "data" if len(s) > 2 else None) for s, axis in zip(case.shapes, case.axes)]
    check(case, host_devices(2, 2), specs, check_vma)


def test_bad_group():
    x = jnp.ones((2, 4))
    with pytest.raises(ValueError, match="row_parallel_linear: 'group' is 'ranks'; call it inside"):
        bj.row_parallel_linear(x, x, group="ranks")
    with pytest.raises(TypeError, match="'group' must be the name of a mesh axis"):
        bj.row_parallel_linear(x, x, group=0)
