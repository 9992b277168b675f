"""experts_implementation="baracuda" against a loop over tokens and the layer's own gate."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import transformers.modeling_utils  # noqa: F401 (its import registers our interfaces)
from torch import nn
from torch.testing import assert_close
from transformers.activations import ACT2FN
from transformers.integrations.moe import use_experts_implementation

EXPERTS, HIDDEN, INNER = 4, 32, 16
HOSTS = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def halves(self, x):
    gate, up = x.chunk(2, -1)
    return self.act_fn(gate) * up


def clamped(self, x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate.clamp(max=self.limit)) * up.clamp(-self.limit, self.limit)


def interleaved(self, x):
    gate, up = x[..., ::2].clamp(max=self.limit), x[..., 1::2].clamp(-self.limit, self.limit)
    return (up + 1) * gate * torch.sigmoid(1.3 * gate)


def clamped_late(self, x):
    gate, up = x.chunk(2, -1)
    return self.act_fn(gate).clamp(max=self.limit) * up.clamp(-self.limit, self.limit)


def swapped(self, x):
    up, gate = x.chunk(2, -1)
    return self.act_fn(gate) * up


def learned(self, x):
    return halves(self, x) * getattr(self, "gain", 1)


def detached(self, x):
    gate, up = x.chunk(2, -1)
    return self.act_fn(gate) * up.detach()


def layer(gate, activation="silu", norm=False, **flags):
    class Experts(nn.Module):
        _apply_gate = gate

        def __init__(self, config):
            super().__init__()
            self.act_fn = activation if callable(activation) else ACT2FN[activation]
            self.limit = 0.8
            self.gain = nn.Parameter(torch.ones(INNER))
            self.up = "gate_up_proj" if gate else "up_proj"
            sizes = {self.up: (INNER * (2 if gate else 1), HIDDEN), "down_proj": (HIDDEN, INNER)}
            for name, size in sizes.items():
                shape = size[::-1] if flags.get("is_transposed") else size
                setattr(self, name, nn.Parameter(torch.randn(EXPERTS, *shape) / 4))
                setattr(self, f"{name}_bias", nn.Parameter(torch.randn(EXPERTS, size[0])))

        def _apply_post_expert_norm(self, y, ids):
            return F.normalize(y, dim=-1) * (1 + ids[..., None])

        def project(self, name, expert, x):
            weight = getattr(self, name)[expert]
            y = x @ (weight if self.is_transposed else weight.T)
            return y + getattr(self, f"{name}_bias")[expert] if self.has_bias else y

        def expert(self, number, x):
            h = (self._apply_gate if gate else self.act_fn)(self.project(self.up, number, x))
            y = self.project("down_proj", number, h)
            return self._apply_post_expert_norm(y, number) if norm else y

        def forward(self, x, ids, weights):
            rows = zip(x, ids, weights)
            terms = ([w * self.expert(e, t) for e, w in zip(*c) if e < EXPERTS] for t, *c in rows)
            return torch.stack([sum(each) for each in terms])

    made = use_experts_implementation(Experts, **flags)(SimpleNamespace())
    made.has_gate, made.has_post_expert_norm = bool(gate), norm
    return made


def step(experts, implementation, device, dtype=torch.float32, autocast=False):
    generator = torch.Generator().manual_seed(1)
    x, cotangent = torch.randn(2, 6, HIDDEN, generator=generator).to(device, dtype)
    weights = torch.rand(6, 2, generator=generator).to(device, dtype).requires_grad_()
    ids = torch.tensor([[0, 1], [3, 0], [EXPERTS, 1], [1, 3], [0, EXPERTS], [3, 1]], device=device)
    experts.to(device, dtype).config._experts_implementation = implementation
    with torch.autocast(x.device.type, torch.bfloat16, autocast):
        y = experts(x.requires_grad_(), ids, weights)
    assert y.dtype == dtype
    sources = x, weights, *experts.parameters()
    return y, *torch.autograd.grad(y, sources, cotangent, materialize_grads=True)


CASES = {
    "plain": (halves, {}, "moe_mlp"),
    "gelu": (halves, {"activation": "gelu_pytorch_tanh", "has_bias": True}, "moe_mlp"),
    "function": (halves, {"activation": F.silu}, "moe_mlp"),
    "clamped": (clamped, {"is_transposed": True}, "moe_mlp"),
    "interleaved": (interleaved, {"is_transposed": True, "has_bias": True}, "moe_mlp"),
    "mish": (halves, {"activation": "mish"}, "moe_gemm"),
    "clamped late": (clamped_late, {"is_transposed": True, "has_bias": True}, "moe_gemm"),
    "swapped": (swapped, {}, "moe_gemm"),
    "learned": (learned, {}, "moe_gemm"),
    "detached": (detached, {}, "moe_gemm"),
    "no gate": (None, {"activation": "relu2", "has_bias": True}, "moe_gemm"),
    "normed": (halves, {"norm": True}, "moe_gemm"),
}


@pytest.mark.parametrize("case", CASES)
@HOSTS
def test_layouts_and_gates(case, device, calls):
    gate, options, op = CASES[case]
    experts = layer(gate, **options)
    assert_close(
        *(step(experts, way, device) for way in ("baracuda", "eager")), rtol=1e-4, atol=1e-4
    )
    assert calls[op]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("case", ["gelu", "no gate"])
@HOSTS
def test_bfloat16(case, autocast, device):
    gate, options, _ = CASES[case]
    experts = layer(gate, **options, is_transposed=True).bfloat16()
    found = step(
        experts, "baracuda", device, torch.float32 if autocast else torch.bfloat16, autocast
    )
    for ours, exact in zip(found, step(experts, "eager", device)):
        assert (ours - exact).norm() <= 0.03 * exact.norm()


@pytest.mark.parametrize("case", ["plain", "mish"])
def test_autocast_does_not_narrow_float64(case):
    gate, options, _ = CASES[case]
    with pytest.raises(TypeError, match="has dtype float64"):
        step(layer(gate, **options), "baracuda", "cpu", torch.float64, autocast=True)


def test_a_gate_that_changes_later():
    experts = layer(clamped)
    changes = [
        lambda: setattr(experts, "limit", 0.3),
        lambda: setattr(type(experts), "_apply_gate", halves),
        lambda: setattr(experts, "act_fn", nn.ReLU()),
        lambda: experts.act_fn.register_forward_hook(lambda module, x, y: 2 * y),
    ]
    for change in lambda: None, *changes:
        change()
        steps = (step(experts, way, "cpu") for way in ("baracuda", "eager"))
        assert_close(*steps, rtol=1e-4, atol=1e-4)
