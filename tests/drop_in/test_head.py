"""Whatever a model's code does to its logits, the fused head computes what that code says."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import baracuda_torch as bt
from baracuda_torch.patching import logits, loss
from drop_in.architectures import build, inputs
from references.networks import WORDS, distance, gradients

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


@pytest.fixture
def products(monkeypatch):
    """An entry for each time that logits are computed."""
    made, product = [], logits.Projection.product
    monkeypatch.setattr(logits.Projection, "product", lambda p: made.append(1) or product(p))
    return made


def entropy(z, labels, **options):
    return F.cross_entropy(z.reshape(-1, z.size(-1)), labels.reshape(-1), **options)


def edited_through_a_view(z, labels):
    half = z / 2
    z[:, 0].zero_()
    return entropy(z, labels) + entropy(half, labels)


def masked(z, labels):
    z[..., 9:] = -50.0
    return entropy(z, labels)


def divided_in_place(z, labels):
    same = z
    z /= 2
    return entropy(same, labels)


def first_used_without_gradients(z, labels):
    with torch.no_grad():
        doubled = z * 2
        peak = doubled.max()
    return entropy(z, labels) * peak + entropy(doubled, labels)


def row(z):
    return torch.linspace(-1, 1, z.shape[-1], device=z.device)


FUSED = {
    "scaled": lambda z, t: entropy(3 * z / 2.0 * 0.5, t),
    "capped": lambda z, t: entropy(torch.tanh(z * 2 / 0.7).float() * 0.7 / 3, t),
    "biased": lambda z, t: entropy(z + row(z)[None].to(z.device), t),
    "shifted": lambda z, t: entropy(z.to(t.device)[..., :-1, :].contiguous(), t[:, 1:]),
    "one row": lambda z, t: F.cross_entropy(z[1], t[1], ignore_index=2, label_smoothing=0.1),
    "fewer classes": lambda z, t: entropy(z[:, :, :9], t, reduction="sum"),
    "chosen tokens": lambda z, t: entropy(z[:, torch.tensor([4, 0], device=t.device)], t[:, :2]),
    "flattened": lambda z, t: entropy(z.flatten(0, 1).view(10, -1), t, reduction="none")[::2].sum(),
}
REAL = {
    "negative scale": lambda z, t: entropy(z * -2, t),
    "scaled by a tensor": lambda z, t: entropy(z * row(z) / row(z).exp(), t),
    "subtracted": lambda z, t: entropy(row(z) - z, t) + entropy(z - row(z), t) * 2,
    "capped twice": lambda z, t: entropy(z.tanh().tanh(), t),
    "biased after a scale": lambda z, t: entropy(row(z) + z * 2, t),
    "biased by token": lambda z, t: entropy(z + t[..., None] * row(z), t),
    "rounded": lambda z, t: entropy(z.to(torch.float16).float(), t),
    "classes first": lambda z, t: F.cross_entropy(z.transpose(1, 2), t),
    "classes regrouped": lambda z, t: entropy(z.view(20, -1), t.repeat(2, 1) % 6),
    "one class": lambda z, t: z[..., 3].sum() + z[0, 1, 2],
    "weighted": lambda z, t: entropy(z, t, weight=row(z).exp()),
    "soft targets": lambda z, t: F.cross_entropy(z[0], z[1].softmax(-1)),
    "joined": lambda z, t: entropy(torch.cat([z, z * 2], -1), t),
    "edited through a view": edited_through_a_view,
    "masked": masked,
    "divided in place": divided_in_place,
    "first used without gradients": first_used_without_gradients,
}
USES = {**FUSED, **REAL, "unpadded": lambda z, t: F.cross_entropy(z[t > 2].contiguous(), t[t > 2])}


def outcomes(use, device, wrap=lambda f: f):
    head, hidden = nn.Linear(8, 12).to(device), torch.randn(2, 5, 8, device=device)
    labels, leaves = torch.randint(9, (2, 5), device=device), [hidden.requires_grad_()]
    found = wrap(lambda: use(loss._project(head, hidden), labels))(), use(head(hidden), labels)
    return [[x, *torch.autograd.grad(x, [*leaves, *head.parameters()])] for x in found]


@pytest.mark.parametrize("use", USES)
def test_uses(use, device, products):
    close = {"rtol": 2e-3, "atol": 2e-3} if use == "rounded" else CLOSE
    assert_close(*outcomes(USES[use], device), **close)
    assert len(products) == (use in REAL)


def compiled(function, shapes):
    """`shapes` collects those of the graph's tensors."""

    def backend(graph, _):
        values = (node.meta.get("example_value") for node in graph.graph.nodes)
        shapes.extend(x.shape for x in values if torch.is_tensor(x))
        return graph

    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True)


@pytest.mark.parametrize("use", [use for use in FUSED | REAL if use != "rounded"])
def test_compiled_uses(use, device):
    shapes = []
    assert_close(*outcomes(USES[use], device, lambda f: compiled(f, shapes)), **CLOSE)
    assert ((2, 5, 12) in shapes) == (use in REAL)


MODELS = {
    **{name: {} for name in ("gemma2", "granite", "cohere", "phi", "gpt2", "mamba", "llava")},
    **{name: {} for name in ("gemma3_images", "bert", "roberta", "modernbert", "t5", "bart")},
    "mixtral": {"output_router_logits": True},
}


def pair(name, device, dtype=torch.float32):
    models = [build(name, device, dtype, **MODELS[name]) for _ in "ab"]
    for model in models * hasattr(models[0], "final_logits_bias"):
        model.final_logits_bias += torch.linspace(-1, 1, WORDS, device=device)
    others = dict.fromkeys(("norm", "mlp", "rope", "attention", "experts", "recurrence"), False)
    assert bt.patch(models[0], **others)[""] == "linear_cross_entropy"
    return models, inputs(name, device, dtype)


def used(model):
    return {name: x for name, x in gradients(model).items() if x is not None}


@pytest.mark.parametrize("name", MODELS)
def test_models(name, device, calls, products):
    (patched, plain), batch = pair(name, device)
    found, expected = pickle.loads(pickle.dumps(patched))(**batch), plain(**batch)
    assert calls["linear_cross_entropy"] == 1 and not products
    assert list(found) == list(expected)
    assert_close(found.loss, expected.loss, **CLOSE)
    for output in (found := patched(**batch)), expected:
        (output.loss + output.logits.sin().mean()).backward()
    assert_close([found.logits, used(patched)], [expected.logits, used(plain)], **CLOSE)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["gemma2", "bart"])
def test_dtypes_in_bfloat16(name, autocast, device, products):
    models, batch = pair(name, device, torch.float32 if autocast else torch.bfloat16)
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
        found, expected = (model(**batch) for model in models)
    assert not products
    assert_close(found.loss, expected.loss, rtol=2e-2, atol=0)
    assert found.logits.dtype == expected.logits.dtype
    for output in found, expected:
        (output.loss + output.logits.square().mean()).backward()
    heads = ({"head": model.lm_head.weight.grad} for model in models)
    assert distance(*heads) < 5e-2


@pytest.mark.parametrize("name", ["gemma2", "bert"])
def test_compiled_models(name, device):
    (patched, plain), batch = pair(name, device)
    shapes = []
    found, expected = compiled(patched, shapes)(**batch), plain(**batch)
    assert expected.logits.shape not in shapes
    for output in found, expected:
        (output.loss + output.logits.sin().mean()).backward()
    assert_close([found.loss, used(patched)], [expected.loss, used(plain)], **CLOSE)


def test_a_graph_break_within_the_model(device):
    models, batch = pair("bart", device)
    for model in models:
        model.model.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    torch.compiler.reset()
    found, expected = torch.compile(models[0], backend="eager")(**batch), models[1](**batch)
    assert type(dict.get(found, "logits")) is not torch.Tensor
    for output in found, expected:
        (output.loss + output.logits.sin().mean()).backward()
    assert_close(*map(used, models), **CLOSE)


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_a_head_within_a_patched_module(name, device, calls, products):
    patched, plain, batch = build(name, device), build(name, device), inputs(name, device)
    bt.patch(patched)
    assert_close(patched(**batch).loss, plain(**batch).loss, **CLOSE)
    assert calls["linear_cross_entropy"] == 1 and not products


def test_a_hook_on_the_way_to_the_head_sees_logits(device, calls):
    models, batch = pair("bert", device)
    for model in models:
        model.cls.predictions.register_forward_hook(lambda _, __, z: z * (type(z) is torch.Tensor))
    assert_close(*(model(**batch).loss for model in models), **CLOSE)
    assert not calls["linear_cross_entropy"]
