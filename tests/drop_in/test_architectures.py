"""Each architecture, patched, compiled or both, against its plain self."""

import functools

import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close

import baracuda_torch as bt
from drop_in.architectures import ARCHITECTURES, build, inputs, prompts
from references.networks import loss_and_gradients

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
CASES = [
    *((name, way) for way in ("patched", "compiled") for name in ARCHITECTURES),
    *((name, "patched, compiled") for name in list(ARCHITECTURES)[::7]),
]


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    counters.clear()


def changed(model, way, eager_calls=0):
    if "patched" in way:
        assert bt.patch(model)
    if "compiled" in way:
        first = iter([model.forward] * eager_calls)
        compiled = torch.compile(model.forward, backend="baracuda")
        model.forward = functools.wraps(model.forward)(lambda **kw: next(first, compiled)(**kw))
    return model


def reference(name, way, *args, **options):
    """Some releases' sdpa drops Gemma 2's soft cap, which its eager attention and ours apply."""
    if name == "gemma2" and "patched" in way:
        options["attn_implementation"] = "eager"
    return build(name, *args, **options)


def errors(found, exact):
    """Relative to each tensor's norm. A gradient that cancels to 0, as a key's bias's does, is
    rounding noise in proportion to the others."""
    # Any compiler gives zeros, not None, to what reaches only an unused output of a graph.
    assert all(found[k] is None or not found[k].any() for k, x in exact.items() if x is None)
    exact = {name: x.double().cpu() for name, x in exact.items() if x is not None}
    floor = max(x.norm() for x in exact.values()) / 1000
    return {
        name: float((found[name].double().cpu() - x).norm() / x.norm().clamp(min=floor))
        for name, x in exact.items()
    }


@pytest.mark.parametrize("name, way", CASES)
@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_training_step(name, way, device):
    batch = inputs(name, device)
    plain, ours = reference(name, way, device), changed(build(name, device), way)
    found = errors(loss_and_gradients(ours, **batch), loss_and_gradients(plain, **batch))
    assert not {name: error for name, error in found.items() if not error < 2e-4}
    assert_close(dict(ours.named_buffers()), dict(plain.named_buffers()))
    assert bool(counters["stats"]["unique_graphs"]) == ("compiled" in way)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_with_every_part_off_nothing_changes(name):
    model = build(name)
    classes = [*map(type, model.modules())]
    with pytest.warns(UserWarning, match="nothing in this model"):
        assert not bt.patch(model, **dict.fromkeys(bt.patch.__kwdefaults__, False))
    assert [*map(type, model.modules())] == classes


@pytest.mark.parametrize("backend", [CUDA])
@pytest.mark.parametrize("name, way", CASES)
def test_bfloat16_is_as_near_to_float64_as_the_plain_model(name, way, device):
    exact = reference(name, way, "cpu", torch.bfloat16, experts_implementation="eager").double()
    batch = inputs(name, "cpu", torch.bfloat16)
    batch |= {key: batch[key].double() for key in {"pixel_values", "input_features"} & {*batch}}
    truth, batch = loss_and_gradients(exact, **batch), inputs(name, device, torch.bfloat16)
    given = device, torch.bfloat16
    models = changed(build(name, *given), way), reference(name, way, *given)
    ours, plain = (errors(loss_and_gradients(model, **batch), truth) for model in models)
    assert all(error <= 2 * max(plain.values()) for error in ours.values()), (ours, plain)


@pytest.mark.parametrize("name, way", [case for case in CASES if ARCHITECTURES[case[0]].generates])
@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_greedy_tokens(name, way, device, request):
    """A graph takes seconds to trace, so without `--full` only one decoding step is compiled."""
    brief = way == "compiled" and not request.config.getoption("--full")
    tokens = 2 if brief else 4
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    options |= {"min_new_tokens": tokens, "max_new_tokens": tokens, **prompts(name, device)}
    ours = changed(build(name, device).eval(), way, eager_calls=brief).generate(**options)
    plain = reference(name, way, device).eval().generate(**options)
    assert torch.equal(ours.sequences, plain.sequences)
    assert_close(ours.logits, plain.logits, rtol=1e-4, atol=1e-4)
    assert bool(counters["stats"]["unique_graphs"]) == ("compiled" in way)
