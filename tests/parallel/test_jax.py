"""The parallel ops under shard_map, on JAX's host devices and on one GPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import baracuda_core as bc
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


def labels_with_a_bad_one():
    mesh = Mesh(host_devices(4), ("ranks",))
    arrays = np.zeros((8, 4), "float32"), np.int32([0, 1, 2, 3, 0, 9, 0, 0])
    return mesh, jax.device_put(arrays, NamedSharding(mesh, spec(0)))


@pytest.mark.parametrize(
    "function",
    [
        bj.cross_entropy,
        jax.jit(jax.value_and_grad(bj.cross_entropy)),
        jax.jit(bj.fuse(lambda x, labels: bj.cross_entropy(x * 2, labels))),
        jax.jit(lambda x, labels: bj.one_hot(labels, 4).sum()),
    ],
    ids=["eager", "jit", "fused", "integers"],
)
def test_one_shards_failure_stops_all(function):
    _, (x, labels) = labels_with_a_bad_one()
    with pytest.raises(jax.errors.JaxRuntimeError, match="holds the index 9"):
        jax.block_until_ready(function(x, labels))
    assert np.isfinite(jax.tree.leaves(function(x, labels % 4))[0])
    bc.synchronize()  # the error was raised once


def test_one_shards_failure_within_shard_map(caplog):
    mesh, (x, labels) = labels_with_a_bad_one()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=spec(0), out_specs=spec(None))
    def loss(x, labels):
        return jax.lax.pmean(bj.cross_entropy(x, labels), "ranks")

    assert np.isnan(loss(x, labels)) and "'target' holds the index 9" in caplog.text
    with pytest.raises(bc.OutOfRangeError, match="cross_entropy: 'target' holds the index 9"):
        bc.synchronize()
    np.testing.assert_allclose(loss(x, labels % 4), np.log(4), 1e-6)
    bc.synchronize()
