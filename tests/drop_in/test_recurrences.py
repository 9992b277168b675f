"""Recurrent layers on our ops against transformers' own functions."""

import copy
from itertools import product

import pytest
import torch
from torch.testing import assert_close
from transformers.models.qwen3_next import modeling_qwen3_next

import baracuda_torch as bt
from drop_in.architectures import build, inputs
from drop_in.test_architectures import errors
from references.networks import loss_and_gradients

ONLY = dict.fromkeys(["norm", "mlp", "rope", "lora", "loss", "experts"], False)
OPS = {
    "mamba": "selective_scan",
    "mamba2": "ssd_chunk_scan",
    "qwen3_5": "gated_delta_rule",
    "lfm2": "causal_conv1d",
}
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pair(name, device="cpu", dtype=torch.float32):
    ours, plain = build(name, device, dtype), build(name, device, dtype)
    assert any("causal_conv1d" in op for op in bt.patch(ours, **ONLY).values())
    return ours, plain


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_a_prompt_then_steps_equal_the_whole(name, device, calls):
    ours, plain = (model.eval() for model in pair(name, device))
    ids = inputs(name, device)["input_ids"][:, :9]
    exact = plain(ids).logits
    assert not calls
    cache, found = {}, []
    for piece in ids.split([7, 1, 1], 1):
        output = ours(piece, use_cache=True, **cache)
        cache = {key: x for key, x in output.items() if key != "logits"}
        found.append(output.logits)
    assert_close(torch.cat(found, 1), exact, rtol=1e-4, atol=1e-4)
    assert calls[OPS[name]] == calls["causal_conv1d"] == 3


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_bfloat16(name, autocast, device):
    models = pair(name, device, torch.float32 if autocast else torch.bfloat16)
    batch = inputs(name, device)
    exact = loss_and_gradients(copy.deepcopy(models[1]).float(), **batch)
    found, tokens = [], {"max_new_tokens": 2, "min_new_tokens": 2}
    for model in models:
        model.forward = torch.autocast(device[:4], torch.bfloat16, autocast)(model.forward)
        found.append(max(errors(loss_and_gradients(model, **batch), exact).values()))
    assert found[0] < 3 * found[1] + 0.02
    assert models[0].eval().generate(batch["input_ids"][:1], **tokens).shape == (1, 14)


@pytest.mark.parametrize(
    "name, keywords",
    [
        *product(["bamba", "qwen3_next"], ["cu_seq_lens_q", "seq_idx"]),
        ("lfm2", "cu_seq_lens_q seq_idx"),
    ],
)
@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_packed_sequences_equal_separate_ones(name, keywords, device):
    ours, plain = pair(name, device)
    ids, sizes = inputs(name, device)["input_ids"][:1], [5, 1, 6]
    named = {
        "cu_seq_lens_q": torch.tensor([0, 5, 6, 12]).int(),
        "seq_idx": torch.tensor([[0] * 5 + [1] + [2] * 6]).int(),
        "position_ids": torch.cat([torch.arange(n) for n in sizes])[None],
    }
    given = {key: named[key].to(device) for key in ("position_ids", *keywords.split())}
    exact = torch.cat([plain(piece, use_cache=False).logits for piece in ids.split(sizes, 1)], 1)
    for use_cache in {False, "cu_seq_lens_q" in given}:
        assert_close(ours(ids, use_cache=use_cache, **given).logits, exact, rtol=1e-4, atol=1e-4)


def test_a_replaced_function_still_runs(monkeypatch, calls):
    def doubled(*args, **options):
        return 2 * original(*args, **options)

    (ours, plain), original = pair("qwen3_next"), modeling_qwen3_next.causal_conv1d_fn
    monkeypatch.setattr(modeling_qwen3_next, "causal_conv1d_fn", doubled)
    batch = inputs("qwen3_next")
    assert_close(ours(**batch).loss, plain(**batch).loss)
    assert calls["gated_delta_rule"] and not calls["causal_conv1d"]
