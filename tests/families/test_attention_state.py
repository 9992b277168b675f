"""Positions, caches and merging: the transformers package's tables, hard cases and bad input."""

import jax
import jax.numpy as jnp
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call
from references.attention_state import rope


def host(tensor):
    return torch.from_dlpack(tensor).cpu()


DIVISORS = {
    "short_factor": [1 + i / 32 for i in range(32)],
    "long_factor": [*map(float, range(1, 33))],
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("scaling", "original", "options"),
    [
        ("linear", None, {}),
        ("llama3", 128, {"low_freq_factor": 2.0, "high_freq_factor": 6.0}),
        ("yarn", 512, {}),
        (
            "yarn",
            512,
            {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False, "attention_factor": 0.9},
        ),
        ("longrope", 128, DIVISORS),
        ("longrope", 32, DIVISORS),
    ],
)
def test_rope_follows_transformers(device, scaling, original, options):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    parameters = {"rope_type": scaling, "rope_theta": 5e4, "factor": 4.0, **options}
    if original:
        parameters["original_max_position_embeddings"] = original
    config = llama.LlamaConfig(
        head_dim=64, max_position_embeddings=4 * (original or 64), rope_parameters=parameters
    )
    x = torch.randn(2, 3, 64, 64)
    theirs = llama.LlamaRotaryEmbedding(config)(x, torch.arange(64)[None])
    options = {**options, "factor": 4.0, "original_length": original, "device": device}
    tables = bc.ops.rope_tables(64, 64, 5e4, scaling=scaling, **options)
    # Their angles, of up to 63, are f32.
    for actual, expected in zip(tables, theirs):
        torch.testing.assert_close(host(actual), expected[0, :, :32], rtol=0, atol=2e-5)
    rotated = host(bc.ops.rope(x.to(device).transpose(1, 2), *tables)).transpose(1, 2)
    expected, _ = llama.apply_rotary_pos_emb(x, x, *theirs)
    torch.testing.assert_close(rotated, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("model", "prefix", "sections", "options"),
    [
        ("qwen2_vl", "Qwen2VL", [4, 6, 6], {}),
        ("qwen2_5_vl", "Qwen2_5_VL", [2, 7, 7], {}),
        ("qwen3_vl", "Qwen3VLText", [6, 5, 5], {"mrope_interleaved": True}),
        ("qwen3_vl", "Qwen3VLText", [9, 4, 3], {"mrope_interleaved": True}),
    ],
)
def test_multimodal_rope_follows_transformers(device, model, prefix, sections, options, fused):
    module = pytest.importorskip(f"transformers.models.{model}.modeling_{model}")
    parameters = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": sections}
    config = getattr(module, prefix.removesuffix("Text") + "TextConfig")(
        hidden_size=64, num_attention_heads=2, head_dim=32, rope_parameters=parameters
    )
    x, positions = torch.randn(2, 3, 7, 32, requires_grad=True), torch.randint(20, (3, 2, 7))
    theirs = getattr(module, f"{prefix}RotaryEmbedding")(config)(x, positions)
    expected, _ = module.apply_rotary_pos_emb(x, x, *theirs)

    def rotate(x, cos, sin, positions):
        return bt.rope(x, cos, sin, positions, mrope_section=sections, **options) * 2

    tables = bt.rope_tables(20, 32, 100.0, device=device)
    given = x.to(device).transpose(1, 2), *tables, positions.to(device)
    found = (bt.fuse(rotate) if fused else rotate)(*given).transpose(1, 2).cpu() / 2
    grad = torch.randn_like(x)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, x, grad)) for y in (found, expected)))


@pytest.mark.parametrize(
    ("named", "positions", "options"),
    [
        ("mrope_section", (3, 3, 5), {"mrope_section": (2, 3, 4)}),
        ("mrope_section", (3, 3, 5), {"mrope_section": (9, 0, -1)}),
        ("mrope_section", None, {"mrope_section": (2, 3, 3)}),
        ("positions", (3, 5), {"mrope_section": (2, 3, 3)}),  # which may be one for each sequence
        ("positions", (4, 3, 5), {"mrope_section": (2, 3, 3)}),
        ("positions", (3, 3, 5), {}),
        ("mrope_interleaved", (3, 5), {"mrope_interleaved": True}),
    ],
)
def test_bad_sections_are_named(named, positions, options):
    at = positions and torch.zeros(positions, dtype=torch.int64)
    with pytest.raises(ValueError, match=f"'{named}'"):
        bt.rope(torch.ones(3, 5, 1, 16), *torch.ones(2, 5, 8), at, **options)


def test_a_bad_position_on_any_axis_raises(device):
    x, table = torch.ones(1, 1, 1, 16, device=device), torch.ones(5, 8, device=device)
    at = torch.tensor([0, 1, 5], device=device).view(3, 1, 1)
    with pytest.raises(IndexError, match="'positions'"):
        bt.rope(x, table, table, at, mrope_section=(2, 3, 3))
        bc.synchronize()


def test_far_positions_keep_their_angle(device):
    cos, _ = bc.ops.rope_tables(40_000, 4, 7.0, device=device)
    exact = (torch.arange(40_000, dtype=torch.float64) / 7**0.5).cos()
    torch.testing.assert_close(host(cos)[:, 1], exact.float(), rtol=0, atol=1e-7)


def test_rope_in_place_on_a_slice_of_a_packed_projection(device):
    qkv, (cos, sin) = torch.randn(2, 5, 6, 24), torch.randn(2, 5, 8)
    ours = qkv.to(device, copy=True)
    bc.ops.rope(ours[:, :, :4], cos.to(device), sin.to(device), out=ours[:, :, :4])
    qkv[:, :, :4] = rope(qkv[:, :, :4], cos, sin)
    torch.testing.assert_close(ours.cpu(), qkv)


def test_parts_with_no_keys_never_reach_the_merge(device):
    parts = torch.tensor([[[1.0], [torch.nan]], [[torch.nan], [torch.nan]]], device=device)
    lses = torch.tensor([[900.0, -torch.inf], [-torch.inf, -torch.inf]], device=device)
    output, lse = bc.ops.merge_attention_states([*parts], [*lses])
    assert host(output).tolist() == [[1], [0]] and host(lse).tolist() == [900, -torch.inf]


def test_sinkhorn_takes_logits_that_exp_cannot(device):
    x, gate = torch.randn(2, 3, 8), torch.zeros(3)
    check(find("hyper_connection"), call(x, gate, gate, torch.eye(3).flip(0) * 200), device=device)


def indices(like, *values):
    return torch.tensor(values, device=like.device)


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ("offsets", lambda k, c: bc.ops.kv_cache_append(k, k, *c, indices(k, 1))),
        ("offsets", lambda k, c: bc.ops.kv_cache_append(k, k, *c, indices(k, -1))),
        ("slots", lambda k, c: bc.ops.reshape_and_cache(k[0], k[0], *c, indices(k, 2, -1))),
        (
            "lengths",
            lambda k, c: bc.ops.paged_kv_append(
                k[0], k[0], *c, indices(k, [0], [0]), indices(k, 3, 0)
            ),
        ),
        (
            "page_table",
            lambda k, c: bc.ops.paged_kv_append(
                k[0], k[0], *c, indices(k, [1], [9]), indices(k, 1, 0)
            ),
        ),
        ("positions", lambda k, c: bc.ops.rope(k, *k[0, :, :, :4], indices(k, 0, 2))),
    ],
)
def test_a_bad_index_raises_and_writes_nothing(device, named, run):
    k, caches = torch.ones(1, 2, 2, 8, device=device), torch.zeros(2, 1, 2, 2, 8, device=device)
    with pytest.raises(IndexError, match=f"'{named}'"):
        run(k, caches)
        bc.synchronize()
    assert not caches.any()


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ("cos", lambda x: bc.ops.rope(x, x[0, 0], x[0, 0])),
        ("dim", lambda x: bc.ops.rope_tables(4, 7)),
        ("original_length", lambda x: bc.ops.rope_tables(4, 8, scaling="yarn")),
        ("slopes", lambda x: bc.ops.alibi(x, x[0, 0, 0])),
        ("k_scale", lambda x: bc.ops.kv_cache_append(x, x, x + 1, x + 1, indices(x, 0), k_scale=2)),
        ("lses", lambda x: bc.ops.merge_attention_states([x, x], [x, x])),
        ("weight", lambda x: bc.ops.qkv_projection(x[0], x[0, 0], 1)),
        ("res", lambda x: bc.ops.hyper_connection(x[0], x[0, 0, 0, 0], x[0, 0, 0, 0], x[0])),
    ],
)
def test_bad_arguments_are_named(named, run):
    with pytest.raises(ValueError, match=f"'{named}'"):
        run(torch.ones(1, 2, 2, 8))


def test_jax_writes_a_donated_cache_in_place():
    k, (keys, values) = jnp.ones((1, 2, 8)), (jnp.zeros((64, 4, 2, 8)) for _ in range(2))
    before = keys.unsafe_buffer_pointer()
    step = jax.jit(lambda *a: bj.reshape_and_cache(k, k, *a), donate_argnums=(0, 1))
    keys, _ = jax.tree.leaves(step(keys, values, jnp.array([6])))
    assert keys.unsafe_buffer_pointer() == before
    assert keys[1, 2].sum() == keys.sum() == 16


@pytest.mark.gpu
def test_a_token_in_page_65536():
    keys, values = torch.zeros(2, 65537, 16, 8, 128, dtype=torch.float16, device="cuda")
    new = torch.full((1, 8, 128), 0.75, dtype=torch.float16, device="cuda")
    bc.ops.paged_kv_append(new, new, keys, values, indices(new, [65536]).int(), indices(new, 16))
    assert torch.equal(values[65536, 15], new[0]) and not values[:65536].any()


def test_a_part_with_no_keys_has_no_gradient_and_spoils_none(device):
    parts = torch.tensor([[[1.0], [torch.nan]], [[torch.nan], [torch.nan]]], device=device)
    lses = torch.tensor([[0.5, -torch.inf], [-torch.inf, -torch.inf]], device=device)
    merged = bt.merge_attention_states([*parts.requires_grad_()], [*lses.requires_grad_()])
    grads = torch.autograd.grad(merged, (parts, lses), [*map(torch.ones_like, merged)])
    assert [grad.flatten().tolist() for grad in grads] == [[1, 0, 0, 0]] * 2
