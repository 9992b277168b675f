"""Modules of a user's own, patched by what their code computes, against their plain selves."""

import copy
import importlib.util
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import baracuda_torch as bt
from references.networks import distance, gradients, loss_and_gradients, resnet18, scrambled

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
WIDTH, TOKENS = 16, (2, 6, 16)
GAIN = 1.0


class LlamaRMSNorm(nn.Module):
    """A familiar name, whose formula is not the familiar one."""

    def __init__(self, power=2, dim=-1):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(WIDTH)), 0.1
        self.power, self.dim = power, dim

    def forward(self, x):
        h = x.float()
        h = h * torch.rsqrt(h.pow(self.power).mean(self.dim, keepdim=True) + self.eps)
        return self.weight * h.to(x.dtype) * GAIN


class Doubled(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up = nn.Linear(WIDTH, 48, bias=False)
        self.down, self.act = nn.Linear(24, WIDTH, bias=False), nn.SiLU()

    def forward(self, x):
        up, gate = self.gate_up(x).chunk(2, -1)
        return self.down(up * self.act(gate))


class Block(nn.Module):
    """Its regions lie within expressions, and between statements that have effects."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.mlp = LlamaRMSNorm(), LlamaRMSNorm(), Gated()
        self.drop, self.__steps = nn.Dropout(0.3), 0

    def forward(self, x, *, scale=0.5):
        self.__steps += 1
        x = x + self.drop(self.first(x).softmax(1)) * self.__steps
        return x + self.mlp(self.second(x)) * scale


class PartialRotary(nn.Module):
    """What follows its region takes a view that only the layout of `cat` allows."""

    def __init__(self):
        super().__init__()
        self.q = nn.Linear(WIDTH, WIDTH)
        self.angles = nn.Parameter(torch.randn(1, 1, 6, 4))

    def forward(self, x):
        heads = x.view(2, 6, 2, 8)
        shape = x.shape[:2]
        q = self.q(x).view(heads.shape).transpose(1, 2)
        turned = torch.cat((-q[..., 2:4], q[..., :2]), -1)
        q = torch.cat((q[..., :4] * self.angles.cos() + turned * self.angles.sin(), q[..., 4:]), -1)
        self.is_view = heads._base is x
        return q.view(4, 6, 8).cumsum(1) * self.is_view * shape.numel()


class Aliased(nn.LayerNorm):
    def forward(self, x):
        y = super().forward(x + 1)
        rows = y.view(-1, WIDTH)
        rows[0] = 0
        return y


class Residual(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 1, bias=False)
        self.norm, self.act = nn.BatchNorm2d(8, **options), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.act(y)


class ConvNeXt(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 7, padding=3, groups=8), nn.LayerNorm(8)
        self.mlp = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))
        self.scale = nn.Parameter(torch.ones(8))

    def forward(self, x):
        y = self.mlp(self.norm(self.conv(x).permute(0, 2, 3, 1)))
        return x + (self.scale * y).permute(0, 3, 1, 2)


class Branching(LlamaRMSNorm):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else x * self.weight


def pair(module, device):
    plain = scrambled(module).to(device)
    return copy.deepcopy(plain), plain


def assert_same(models, x):
    seen = []
    for model in models:
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        y = model.zero_grad() or model(leaf)
        y.backward(torch.randn(y.shape, device=y.device))
        seen.append([y, leaf.grad, gradients(model), model.state_dict()])
    assert_close(*seen, **CLOSE)


@pytest.mark.parametrize(
    "make, shape, kind, op",
    [
        (LlamaRMSNorm, TOKENS, "rms_norm", "rms_norm"),
        (lambda: LlamaRMSNorm(power=4), TOKENS, "rms_norm", "rsqrt"),
        (lambda: LlamaRMSNorm(dim=1), TOKENS, "rms_norm", "rsqrt"),
        (lambda: Doubled(WIDTH), TOKENS, "layer_norm", "layer_norm"),
        (Gated, TOKENS, "gated_mlp", "gated_mlp"),
        (Block, TOKENS, "rms_norm", "gated_mlp"),
        (PartialRotary, TOKENS, "rope", "cat"),
        (Residual, (3, 8, 5, 4), "batch_norm", "relu"),
        (partial(Residual, track_running_stats=False), (3, 8, 5, 4), "batch_norm", "var"),
        (partial(Aliased, WIDTH), TOKENS, "add_layer_norm", "layer_norm"),
        (ConvNeXt, (2, 8, 9, 9), "conv2d", "gelu"),
    ],
)
def test_a_module_computes_what_its_code_says(make, shape, kind, op, device, calls):
    models, x = pair(make(), device), torch.randn(shape, device=device)
    assert bt.patch(models[0])[""] == kind
    inputs = [x, x.to(memory_format=torch.channels_last)] if x.ndim == 4 else [x]
    for is_training in True, False:
        for each in inputs:
            calls.clear()
            assert_same([model.train(is_training) for model in models], each)
            assert calls[op]
    assert_same([pickle.loads(pickle.dumps(models[0])), models[1]], x)


def test_batch_statistics_far_from_zero(device):
    models = pair(nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()), device)
    assert bt.patch(models[0])[""] == "batch_norm"
    x = torch.randn(16, 8, 9, 9, device=device).to(memory_format=torch.channels_last) + 1000
    y = sum(models[0](x) for _ in range(2))  # the second update must leave the first's graph whole
    y.sum().backward()
    expected = sum(models[1].double()(x.double()) for _ in range(2))
    assert_close(y.double(), expected, rtol=1e-3, atol=1e-3)
    assert_close(models[0].double().state_dict(), models[1].state_dict(), **CLOSE)


def test_later_changes_are_followed(device, calls, monkeypatch):
    models, x = pair(Block(), device), torch.randn(TOKENS, device=device)
    bt.patch(models[0])
    for change in (
        lambda model: setattr(model.second, "eps", 3.0),
        lambda model: setattr(model.mlp, "act", nn.GELU("tanh")),
        lambda model: setattr(model.second, "weight", nn.Parameter(-model.second.weight)),
        lambda model: model.mlp.down.requires_grad_(False),
        lambda model: monkeypatch.setitem(globals(), "GAIN", 2.0),
    ):
        assert_same(models, x)
        for model in models:
            change(model)
        calls.clear()
        assert_same(models, x)
        assert calls["gated_mlp"]


def test_a_branch_on_values_is_left_and_reported(device):
    models, x = pair(nn.Sequential(Branching(), Gated()), device), torch.rand(TOKENS, device=device)
    assert bt.patch(models[0]).skipped == {"0": "it branches on an input's value"}
    assert_same(models, x)
    assert_same(models, -x)


def test_a_buffer_that_is_updated_and_then_read(device):
    class Averaging(nn.LayerNorm):
        def forward(self, x):
            self.scale.lerp_(x.detach().abs().mean((0, 1)), 0.5)
            return super().forward(x * self.scale)

    (module := Averaging(WIDTH)).register_buffer("scale", torch.ones(WIDTH))
    models = pair(module, device)
    assert bt.patch(models[0])
    assert_same(models, torch.randn(TOKENS, device=device))


def test_patching_runs_no_effect_of_the_code(device):
    model, state = Block().to(device), torch.get_rng_state()
    bt.patch(model)
    assert model._Block__steps == 0 and torch.equal(torch.get_rng_state(), state)


def test_a_forward_that_returns_none_runs_once(device):
    class Writer(Doubled):
        def forward(self, x, results):
            y = F.silu(super().forward(x))
            results.append(y)

    model, results = Writer(WIDTH).to(device), []
    assert bt.patch(model)
    assert model(torch.ones(TOKENS, device=device), results) is None and len(results) == 1


SOURCE = """
import torch
class Layer(torch.nn.LayerNorm):
    def forward(self, x):
        y = super().forward(x + 1) * 2
        return y{}
"""


@pytest.mark.filterwarnings("ignore:patch. nothing")
def test_source_that_is_missing_or_was_edited(device, tmp_path):
    exec(SOURCE.format(""), scope := {"__name__": "typed"})
    (path := tmp_path / "edited.py").write_text(SOURCE.format(".cumsum(0)"))
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(edited := importlib.util.module_from_spec(spec))
    path.write_text(path.read_text().replace("* 2", "* 3"))
    for cls, report in (scope["Layer"], {"": "add_layer_norm"}), (edited.Layer, {}):
        models = pair(cls(WIDTH), device)
        assert bt.patch(models[0]) == report
        assert_same(models, torch.randn(TOKENS, device=device))


def test_inference_mode_and_empty_input(device):
    models = pair(nn.Sequential(LlamaRMSNorm(), Gated()), device)
    bt.patch(models[0])
    assert_same(models, torch.ones(0, WIDTH, device=device))
    with torch.inference_mode():
        x = torch.randn(TOKENS, device=device)
        assert_close(*(model(x) for model in models), **CLOSE)


def test_a_residual_block_of_halves_is_one_region(device, calls):
    plain = resnet18(device, (8, 8, 16, 16)).half().to(memory_format=torch.channels_last)
    ours, exact = copy.deepcopy(plain), copy.deepcopy(plain).double()
    assert bt.patch(ours)["resnet.encoder.stages.1.layers.0"] == "batch_norm"
    x = (
        torch.randn(8, 3, 64, 64, device=device)
        .half()
        .contiguous(memory_format=torch.channels_last)
    )
    labels = torch.arange(8, device=device) % 4
    truth = loss_and_gradients(exact, x.double(), labels=labels)
    found, theirs = (loss_and_gradients(model, x, labels=labels) for model in (ours, plain))
    assert calls["conv2d"] == 20
    assert distance(found, truth) < 2 * distance(theirs, truth)
    assert_close([*ours.buffers()], [*exact.buffers()], rtol=2e-2, atol=2e-3, check_dtype=False)
