"""Ops whose names JAX shares: they agree with it, or docs/jax.md says how they differ."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import baracuda_core as bc
import baracuda_jax as bj
from baracuda_core import catalog

PAGE = (Path(__file__).parents[2] / "docs/jax.md").read_text()
TABLE = PAGE.partition("## Conventions that differ")[2].partition("\n## ")[0]
LISTED = {
    n for cell in re.findall(r"^\|(.*?)\|", TABLE, re.M) for n in re.findall(r"`(\w+)`", cell)
}
X, Y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4, 4, 4)).astype("float32")


def agree(found, expected):
    found, expected = map(jax.tree.leaves, (found, expected))
    alike = [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    return alike and all(np.allclose(*pair, 1e-4, 1e-5, True) for pair in zip(found, expected))


def namesake(name):
    prefix, _, rest = name.partition("_")
    modules = {"linalg": jnp.linalg, "fft": jnp.fft}
    if prefix in modules:
        return getattr(modules[prefix], rest, None)
    return getattr(jnp, name, None) or getattr(jax.nn, name, None)


def test_with_an_axis_every_difference_is_in_the_table():
    compared, differing = set(), set()
    for op in catalog.listed():
        if not ({"dim", "dims"} & {*op.names} and (theirs := namesake(op.name))):
            continue
        args = ([X, Y],) if op.of_type("Tensors") else (X, Y)[: len(op.of_type("Tensor")[:2])]
        args = args[:1] if op.parameters[1].default is not None else args
        for options in {}, {"axis": None}, {"axis": 1}, {"axis": (0, 2), "keepdims": True}:
            try:
                jax.eval_shape(lambda f=theirs, a=args, o=options: f(*a, **o))
                found = getattr(bj, op.name)(*args, **options)
            except (TypeError, ValueError, NotImplementedError):  # one of the two refuses it
                continue
            compared.add(op.name)
            if not agree(found, theirs(*args, **options)):
                differing.add(op.name)
    assert len(compared) > 40 and {"var", "sort", "median"} <= differing <= LISTED


REWRITES = {
    "gelu": (bj.nn.gelu, jax.nn.gelu),
    "std": (lambda x: bj.std(x, axis=1, correction=0), lambda x: x.std(1)),
    "sort": (lambda x: bj.sort(x, axis=0)[0], lambda x: jnp.sort(x, 0)),
    "median": (lambda x: bj.quantile(x, 0.5, axis=1), lambda x: jnp.median(x, 1)),
    "transpose": (lambda x: bj.permute(x, axes=(2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "split": (lambda x: bj.tensor_split(x, [1, 3], axis=1), lambda x: jnp.split(x, [1, 3], 1)),
    "repeat": (lambda x: bj.repeat_interleave(x, 2, axis=1), lambda x: x.repeat(2, 1)),
    "pad": (lambda x: bj.pad(x[0], (3, 4, 1, 2)), lambda x: jnp.pad(x[0], ((1, 2), (3, 4)))),
    "nonzero": (lambda x: bj.nonzero(x > 0.5, as_tuple=True), lambda x: jnp.nonzero(x > 0.5)),
    "meshgrid": (
        lambda x: bj.meshgrid(*x[0, :2], indexing="xy"),
        lambda x: jnp.meshgrid(*x[0, :2]),
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_the_tables_advice(name):
    assert name in LISTED and agree(*(function(X) for function in REWRITES[name]))


def test_two_spellings_of_one_keyword():
    with pytest.raises(bc.ArgumentTypeError, match="sum: 'axis' repeats 'dim'"):
        bj.sum(X, dim=0, axis=1)


Z = X[:3, :3, :3]
GUESSED = {
    "softmax": (jax.nn.softmax, [X]),
    "log_softmax": (jax.nn.log_softmax, [X]),
    "softmin": (lambda x: jax.nn.softmax(-x), [X]),
    "cross": (jnp.cross, [Z, Z[::-1] ** 2]),
}


@pytest.mark.parametrize("name", GUESSED)
def test_the_default_axis_is_the_last(name):
    ours, (theirs, args) = getattr(bj, name), GUESSED[name]
    ways = ours, bj.fuse(ours), bj.fuse(lambda x, *more: getattr(x, name)(*more))
    for way in *ways, lambda *xs: ours(*xs, None), lambda *xs: ours(*xs, dim=None):
        assert agree(way(*args), theirs(*args))
    stacked = [np.stack([x, x * 2]) for x in args]
    assert agree(jax.vmap(ours)(*stacked), theirs(*stacked))
    with pytest.raises(bc.ArgumentValueError, match=f"{name}: it takes one axis"):
        ours(*args, axis=None)


def test_the_default_axis_when_sharded():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("data",))
    x = jax.device_put(X, NamedSharding(mesh, P("data")))
    found, expected = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) * Y).sum()))
        for f in (bj.softmax, jax.nn.softmax)
    )
    assert agree(found(x), expected(X)) and "all-gather" not in found.lower(x).compile().as_text()
