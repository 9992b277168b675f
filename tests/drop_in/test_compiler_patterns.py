"""The layers that the compiler recognises in a graph, and the near misses that it must leave."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from baracuda_torch.compiler import report
from drop_in.compiling import assert_alike, compiled, on_devices, served, tensors
from references.networks import decoder, text

pytestmark = pytest.mark.usefixtures("graphs")


def scale(x, dim=-1, keepdim=True):
    return x.pow(2).mean(dim, keepdim=keepdim) + 0.1


def changed_meanwhile(x, w):
    y = x.detach() * 2
    factor = ((y * y).mean(-1, keepdim=True) + 0.1).rsqrt()
    y += 1
    return y * factor * w


NORMS = {
    "Llama's": (1, lambda x, w: w * (x * torch.rsqrt(scale(x))).to(w.dtype)),
    "Gemma's": (
        1,
        lambda x, w: ((y := x.double()) * scale(y).rsqrt() * (1 + w.double())).type_as(x),
    ),
    "by a root": (1, lambda x, w: x / (0.1 + (x * x).mean(dim=[2], keepdim=True)).sqrt() * w),
    "by a power": (1, lambda x, w: x * scale(x) ** -0.5 * w[:, None]),
    "of another axis": (0, lambda x, w: x * scale(x, 1).rsqrt() * w),
    "with no kept axis": (0, lambda x, w: x * scale(x, -1, False).rsqrt() * w),
    "of another tensor": (0, lambda x, w: x * scale(x + 1).rsqrt() * w),
    "changed meanwhile": (0, changed_meanwhile),
}


@on_devices
@pytest.mark.parametrize("name", NORMS)
def test_rms_norm_is_recognised(name, device):
    count, function = NORMS[name]
    assert_alike(function, *tensors(device, (4, 4, 4), (4,)))
    assert served("rms_norm") == count


ROTATIONS = {
    "slices": (True, lambda x: torch.cat((-x[..., 3:], x[..., :3]), dim=-1)),
    "chunks": (True, lambda x: torch.cat([-(h := x.chunk(2, -1))[1], h[0]], -1)),
    "the other way": (False, lambda x: torch.cat((-x[..., :3], x[..., 3:]), -1)),
    "uneven": (False, lambda x: torch.cat((-x[..., 4:], x[..., :4]), -1)),
    "overlapping": (False, lambda x: torch.cat((-x[..., 3:], x[..., 1:4]), -1)),
}


@on_devices
@pytest.mark.parametrize("name", ROTATIONS)
def test_rope_is_recognised(name, device):
    flips, rotate = ROTATIONS[name]
    inputs = tensors(device, (2, 5, 3, 6), (5, 6), (5, 6))
    assert_alike(lambda x, c, s: (q := x.transpose(1, 2)) * c + rotate(q) * s, *inputs)
    assert bool(report.served["aten.flip.default"]) == flips


@on_devices
@pytest.mark.parametrize("activation", [F.silu, F.relu, nn.GELU(), nn.GELU("tanh"), F.mish])
def test_a_gated_mlp_is_recognised(activation, device):
    def function(x, gate, up, down):
        return F.linear(F.linear(x, up) * activation(F.linear(x, gate)), down)

    assert_alike(function, *tensors(device, (2, 3, 8), (16, 8), (16, 8), (8, 16)))
    assert served("gated_mlp") == (activation is not F.mish)


LOGITS = {
    "plain": (1, lambda z: z.float().view(-1, 11)),
    "shifted": (1, lambda z: z[..., :-1, :].contiguous().view(-1, 11)),
    "capped": (1, lambda z: ((z * 0.7 / 3).tanh() * 3).flatten(0, 1)),
    "of fewer classes": (0, lambda z: z[..., :10].reshape(-1, 10)),
    "offset": (0, lambda z: (z + z.new_ones(11).cumsum(0)).view(-1, 11)),
}


@on_devices
@pytest.mark.parametrize("name", LOGITS)
def test_a_head_and_its_loss_are_recognised(name, device):
    count, between = LOGITS[name]

    def function(x, w, b, labels):
        logits = between(F.linear(x, w, b))
        return F.cross_entropy(logits, labels[: len(logits)], ignore_index=3, label_smoothing=0.1)

    labels = torch.arange(10, device=device)
    assert_alike(function, *tensors(device, (2, 5, 8), (11, 8), (11,)), labels)
    assert served("linear_cross_entropy") == count


@on_devices
@pytest.mark.parametrize("uses_logits", [False, True])
def test_a_models_logits_are_made_only_if_they_are_used(uses_logits, device):
    model, ids = decoder(device=device, use_cache=False), text(device)

    def step():
        output = model(ids, labels=ids)
        return output.loss, output.logits if uses_logits else None

    assert_close(compiled(step)(), step(), rtol=1e-4, atol=1e-4)
    assert served("linear_cross_entropy") == (not uses_logits)


def edited(mask):
    mask[1:][0].fill_(True)
    return mask


MASKS = {
    "causal": (False, lambda i: (i[:, None] >= i).expand(2, 1, 5, 5) & (i >= 0)),
    "all": (False, lambda i: (i >= 0)[None]),
    "a window": (True, lambda i: (i[:, None] >= i) & (i[:, None] - 2 < i)),
    "edited": (True, lambda i: edited(i[:, None] >= i)),
}


@on_devices
@pytest.mark.parametrize("name", MASKS)
def test_a_constant_mask_becomes_a_rule(name, device):
    stays, mask = MASKS[name]

    def function(q, k, v):
        kept = mask(torch.arange(5, device=device))
        k, v = (x[:, :, None].expand(2, 2, 2, 5, 8).reshape(q.shape) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, kept)

    assert_alike(function, *tensors(device, (2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8)))
    assert any("arange" in name for name in report.served) == stays
    assert not report.served["aten.clone.default"]
