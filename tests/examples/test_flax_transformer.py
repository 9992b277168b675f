"""The Flax example: its two models are one, and its steps learn."""

import re

import jax
import numpy as np
from flax import nnx

import flax_transformer as example

TINY = {"width": 16, "heads": 4, "kv_heads": 2, "head_size": 8, "hidden": 24, "vocabulary": 50}
ROWS = np.random.default_rng(0).integers(50, size=(2, 8), dtype="int32")


def loss_and_gradients(layers, model):
    graph, state = nnx.split(model)
    function = jax.jit(jax.value_and_grad(lambda state: nnx.merge(graph, state)(layers, ROWS)))
    return function, state


def test_both_give_the_same_loss_and_gradients():
    model = example.Transformer(example.Shape(2, **TINY, dtype="float32"), nnx.Rngs(0))
    random = np.random.default_rng(0)
    nnx.update(model, jax.tree.map(lambda x: x + random.normal(0, 0.2, x.shape), nnx.state(model)))
    found, expected = (
        jax.tree.leaves(function(state))
        for function, state in (loss_and_gradients(x, model) for x in (example.OURS, example.PLAIN))
    )
    assert len(found) == 1 + 2 + 2 * 11
    for a, b in zip(found, expected, strict=True):
        assert abs(b).max() > 1e-4
        np.testing.assert_allclose(a, b, 1e-4, 1e-5 * abs(b).max())


def test_no_transpose_or_cast_of_an_activation_reaches_our_calls():
    model = example.Transformer(example.Shape(1, **TINY), nnx.Rngs(0))
    function, state = loss_and_gradients(example.OURS, model)
    text = function.lower(state).compiler_ir("hlo").as_hlo_text()
    made = {name: rest for name, *rest in re.findall(r"(\S+) = (\S+) ([\w-]+)\(([^)]*)", text)}
    calls = re.findall(r"custom-call\(([^)]*)\), custom_call_target=\"baracuda", text)
    sources = [made[name] for call in calls for name in re.findall(r"[\w.-]+\.\d+", call)]
    kinds = {
        (kind, made[operand][1] if kind == "transpose" else "")
        for shape, kind, operand in sources
        if re.search(r"\[(2,7|14),", shape) and kind in ("transpose", "convert", "copy")
    }
    # XLA cancels a pair of transposes, and the one cast is that of the embedding's rows.
    assert len(calls) > 10 and kinds <= {("transpose", "transpose"), ("convert", "")}
    assert sum(kind == "convert" and "[2,7," in shape for shape, kind, _ in sources) == 1


def test_the_comparison_in_bfloat16(capsys):
    ours, plain = example.compare(example.Shape(1, **TINY), 2, 7, 3).values()
    for figures in ours, plain:
        assert figures["last loss"] < figures["first loss"] and figures["peak memory, GB"] > 0
    for name in "first loss", "last loss":
        np.testing.assert_allclose(ours[name], plain[name], 2**-8)
    assert re.search(r"step, ms( +[\d.]+){3}", capsys.readouterr().out)
