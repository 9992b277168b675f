"""moe_mlp on each engine and in each layout, with ids of no expert and with quantised experts."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_core.families.moe import experts, mlp, mlp_backward
from references import moe as reference
from references.minifloat import fp4_dequantize

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
HOPPER = ["simulator", CUDA]
EVERYWHERE = ["cpu", "simulator", "simulator80", CUDA]
FLOATS = "x", "gate_up", "down", "weights", "gate_up_bias", "down_bias"


def layer(tokens, k, count, width, inner, dtype=torch.bfloat16, biases=False):
    """The projections are exact, so that rounding moves none across a gate's kink."""
    torch.manual_seed(0)
    given = {
        "x": torch.randint(-1, 2, (tokens, width)) / 2,
        "gate_up": torch.randint(-1, 2, (count, 2 * inner, width)) / 4,
        "down": torch.randn(count, width, inner) / inner**0.5,
        "weights": torch.rand(tokens, k),
    }
    if biases:
        given["gate_up_bias"] = torch.randint(-2, 3, (count, 2 * inner)) / 4
        given["down_bias"] = torch.randn(count, width)
    return {n: t.to(dtype) for n, t in given.items()} | {"ids": torch.randint(count, (tokens, k))}


def transposed(given):
    return given | {name: given[name].mT.contiguous().mT for name in ("gate_up", "down")}


def compare(given, device, wanted=FLOATS, ulps=2, **options):
    """The result and the `wanted` gradients, to `ulps` of the largest in each."""

    def run(function, place):
        placed = tree_map_only(torch.Tensor, lambda t: place(t).detach(), given)
        sources = [placed[name].requires_grad_() for name in wanted if name in given]
        y = function(**placed, **options)
        return y.detach(), *(torch.autograd.grad(y, sources, place(grad)) if sources else ())

    grad = torch.randn_like(given["x"])
    ours = run(bt.moe_mlp, lambda t: t.to(device))
    exact = run(reference.mlp, lambda t: t.double() if t.is_floating_point() else t)
    eps = torch.finfo(grad.dtype).eps * (4 if grad.dtype is torch.float32 else 1)
    for actual, expected in zip(ours, exact, strict=True):
        atol = ulps * eps * expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=atol)
    return ours


def skewed(given):
    """Expert 0 has several tiles, expert 1 none, and some choices have no expert."""
    ids, count = given["ids"], len(given["down"])
    ids[:, 0], ids[:, 1], ids[::7, 1], ids[3::7, 1], ids[5] = 0, 2, -1, count, -1
    return given


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_many_rows_under_skew(device):
    given = skewed(layer(140, 2, 3, 136, 72))
    given["weights"][5] = torch.nan  # it is never read
    _, d_x, d_gate_up, d_down, d_weights = compare(given, device)
    assert not any(t.any() for t in (d_x[5], d_gate_up[1], d_down[1], d_weights[5]))


@pytest.mark.parametrize("backend", HOPPER)
@pytest.mark.parametrize("tokens", [9, 140])
def test_the_layout_of_gpt_oss(tokens, device):
    given = transposed(skewed(layer(tokens, 2, 3, 72, 136, biases=True)))
    made = compare(given, device, activation="clamped_swiglu", limit=1.0, interleaved=True)
    assert [t.stride() for t in made[2:4]] == [given[n].stride() for n in ("gate_up", "down")]


@pytest.mark.parametrize("backend", HOPPER)
def test_an_expert_with_more_rows_than_a_loader_holds_sources_for(device):
    given = layer(600, 1, 1, 16, 8)
    compare(given, device, ["gate_up", "down"])


@pytest.mark.parametrize("backend", ["cpu", *HOPPER])
@pytest.mark.parametrize("tokens", [12, 20], ids=["in one gradient", "moved from the other"])
def test_wide_experts_keep_their_rows_in_their_gradients(tokens, device, monkeypatch):
    monkeypatch.setattr(mlp_backward, "_SLICE", 64)
    _native.clear_plans()
    compare(skewed(layer(tokens, 2, 3, 16, 72)), device)


@pytest.mark.parametrize("activation", [*reference.ACTIVATIONS, "clamped_swiglu"])
@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("interleaved", [False, True])
def test_gates(activation, limit, interleaved):
    given = layer(9, 2, 3, 16, 5, torch.float32, biases=True)
    compare(given, "cpu", activation=activation, limit=limit, interleaved=interleaved)


@pytest.mark.parametrize("backend", ["cpu", CUDA])
@pytest.mark.parametrize("name", FLOATS)
def test_each_gradient_alone(name, device):
    compare(skewed(layer(40, 2, 3, 24, 16, biases=True)), device, [name])


@pytest.mark.parametrize("backend", ["cpu", *HOPPER])
@pytest.mark.parametrize(
    "sizes", [(0, 2, 3, 8, 8), (4, 0, 3, 8, 8), (4, 2, 3, 0, 8), (4, 2, 3, 8, 0)], ids=str
)
def test_an_empty_axis(sizes, device):
    compare(layer(*sizes, biases=True), device)


def quantised(given, make):
    stacks = {name: make(*given[name].shape) for name in ("gate_up", "down")}
    return given | stacks | {"x": torch.randn_like(given["x"]) / 4}


FROZEN = "x", "weights", "gate_up_bias", "down_bias"


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("tokens", [9, 200])
def test_mxfp4_experts_pass_gradients_on(tokens, device, monkeypatch):
    """Two of the three are decoded at a time, and an expert's scales start off a 16-byte line."""
    monkeypatch.setattr(experts, "_SLAB_BYTES", 2 * 64 * 96 * 2)
    monkeypatch.setattr(mlp, "_DECODED_ROWS", 100)
    given = quantised(skewed(layer(tokens, 2, 3, 96, 32, biases=True)), reference.mxfp4_experts)
    compare(given, device, FROZEN, 3, activation="clamped_swiglu", interleaved=True)


@pytest.mark.parametrize("backend", ["cpu", *HOPPER])
def test_gguf_experts_pass_gradients_on(device):
    def blocks(*shape):
        return ["gguf format=Q8_0", reference.gguf_experts("Q8_0", *shape)]

    compare(quantised(skewed(layer(9, 2, 3, 64, 32)), blocks), device, FROZEN, 3)


def test_quant_tensors_of_two_formats(device):
    """NVFP4 has no kernel here, and is decoded whole."""
    given = layer(9, 2, 3, 32, 32, torch.float32)
    _, *mxfp4 = reference.mxfp4_experts(3, 64, 32)
    nvfp4 = mxfp4[0][:, :32], torch.rand(3, 32, 2).to(torch.float8_e4m3fn), torch.tensor(0.125)
    exact = given | {"gate_up": fp4_dequantize(*mxfp4), "down": fp4_dequantize(*nvfp4)}
    given = {name: t.to(device) for name, t in given.items()}
    given["gate_up"] = bc.QuantTensor(mxfp4[0], "MXFP4", scales=mxfp4[1]).to(device)
    down = bc.QuantTensor(nvfp4[0], "NVFP4", scales=nvfp4[1], global_scale=nvfp4[2]).to(device)
    given["down"], made = down, []
    for function, arguments in (bt.moe_mlp, given), (reference.mlp, exact):
        x = arguments["x"].detach().requires_grad_()
        y = function(**arguments | {"x": x})
        made.append([y.cpu(), torch.autograd.grad(y.sum(), x)[0].cpu()])
    torch.testing.assert_close(*made)
    down.parts["global_scale"].requires_grad_()
    with pytest.raises(bc.BaracudaError, match="'down' is quantised, and its scales have no"):
        bt.moe_mlp(**given).sum().backward()


@pytest.mark.parametrize(("frozen", "kept"), [(False, ["x"]), (True, [])])
def test_it_keeps_the_projections_and_no_other_rows(frozen, kept):
    given, saved = layer(50, 2, 3, 8, 16), []
    for name in ("x",) if frozen else ("x", "gate_up", "down"):
        given[name].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        bt.moe_mlp(**given)
    inputs = [given[name].numel() for name in ("gate_up", "down", "weights", *kept)]
    assert sum(t.numel() for t in saved if t.is_floating_point()) == sum(inputs) + 100 * 32


@pytest.mark.parametrize("backend", ["cpu", *HOPPER])
@pytest.mark.parametrize("bad", [-2, 4])
def test_a_bad_id_is_reported(bad, backend, device):
    given = {name: t.to(device) for name, t in layer(4, 2, 3, 8, 8).items()}
    given["ids"][1, 1], out = bad, torch.zeros_like(given["x"])
    with pytest.raises(IndexError, match=f"moe_mlp: 'ids' holds the index {bad}"):
        bc.ops.moe_mlp(**given, out=out)
        bc.synchronize()
    assert backend == "cpu" or out.isnan().all(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gate_up": torch.ones(3, 8, 32)}, r"'x' .* as 'gate_up' is \(experts, outputs, inputs\)"),
        ({"down": torch.ones(3, 16, 8)}, "'down' .* half as many inputs"),
        ({"down": torch.ones(2, 8, 16)}, "'down' .* have 3 experts"),
        ({"down": torch.ones(3, 8, 16).byte()}, "'down' is uint8; make a QuantTensor"),
        ({"down": torch.ones(8, 16)}, r"'down' .* \(experts, outputs, inputs\)"),
        ({"ids": torch.ones(5, 2).int()}, "'ids' has shape"),
        ({"ids": torch.ones(4, 2)}, "'ids' is float32"),
        ({"weights": torch.ones(4, 3)}, "'weights' has shape"),
        ({"gate_up_bias": torch.ones(3, 16)}, "'gate_up_bias' has shape"),
        ({"activation": "swish"}, "'activation' is 'swish'"),
        ({"alpha": 1.702}, "'alpha' is for 'clamped_swiglu'"),
        ({"limit": 0.0}, "'limit' is 0.0"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(bc.BaracudaError, match=message):
        bt.moe_mlp(**layer(4, 2, 3, 8, 16, torch.float32) | change)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "sizes", [(2000, 4, 40, 520, 376), (300, 2, 8, 264, 4360), (700, 2, 8, 264, 4360)], ids=str
)
@pytest.mark.parametrize("gpt_oss", [False, True])
def test_long_pipelines(sizes, dtype, gpt_oss):
    given = skewed(layer(*sizes, dtype, biases=True))
    options = {"activation": "clamped_swiglu", "interleaved": True} if gpt_oss else {}
    compare(transposed(given) if gpt_oss else given, "cuda:0", ulps=3, **options)


@pytest.mark.gpu
def test_a_captured_step_follows_new_routing():
    given = {name: t.cuda() for name, t in layer(300, 2, 8, 64, 96, torch.float32).items()}

    def step(function):
        leaves = {n: t.detach().requires_grad_(t.is_floating_point()) for n, t in given.items()}
        y = function(**leaves)
        return y, *torch.autograd.grad(y, [leaves[name] for name in FLOATS[:4]], given["x"])

    step(bt.moe_mlp)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        made = step(bt.moe_mlp)
    given["ids"].random_(-1, 3)
    graph.replay()
    torch.testing.assert_close(made, step(reference.mlp), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sizes", [(16, 2, 3, 24, 4360), (2000, 2, 3, 24, 16)], ids=str)
def test_long_float32_sums(sizes, device):
    compare(skewed(layer(*sizes, torch.float32)), device)
