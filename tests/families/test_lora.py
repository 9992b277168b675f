"""The LoRA ops across their kernels' tiles, and as people train with them."""

import jax
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.backends import serving_host
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.simulator import Simulator
from references import lora as reference
from references import packed, packed_samples

gpu = pytest.mark.gpu
BF16, F32 = torch.bfloat16, torch.float32
KEY = torch.tensor([1, 2, 3, 4], dtype=torch.int32)


@pytest.fixture(params=["sm_90a", "sm_89", pytest.param("cuda", marks=gpu)])
def card(request, monkeypatch):
    """Small sizes take the ways of large ones."""
    monkeypatch.setattr("baracuda_core.families.lora.group._MOST_PACKED_ROWS", 16)
    monkeypatch.setattr("baracuda_core.schedules.product.dense._time", lambda *_: 0)
    bc._native.clear_plans()
    if request.param == "cuda":
        yield "cuda:0"
    else:
        simulated = Gpu(90, 4, 227 << 10) if request.param == "sm_90a" else Gpu(89, 4, 99 << 10)
        with serving_host(Simulator(simulated)):
            yield "cpu"
    bc._native.clear_plans()


def normal(*shape, dtype=BF16):
    return (torch.randn(shape) / shape[-1] ** 0.5).to(dtype)


def tokens(*shape, dtype=BF16):
    return torch.randn(shape).to(dtype).requires_grad_()


def adapter(n, k, rank, dtype=F32):
    return [normal(*shape, dtype=dtype).requires_grad_() for shape in ((rank, k), (n, rank))]


class Frozen:
    """A QuantTensor, and its weights by the outside decoder."""

    def __init__(self, format, n, k):
        if format == "NF4":
            parts = bt.nf4_quantize(normal(n, k), compress_statistics=True)._asdict()
            self.dense = packed.nf4_dequantize(**parts, shape=(n, k))
            self.weight = bc.QuantTensor(parts.pop("packed"), "NF4", (n, k), **parts)
        elif format == "GPTQ":
            data, *rest = parts = packed_samples.gptq(n, k, 32, shuffled=True)
            self.dense = packed.gptq_dequantize(*parts)
            self.weight = bc.QuantTensor(
                data, "GPTQ", **dict(zip(("qzeros", "scales", "g_idx"), rest))
            )
        elif format == "FP8":
            codes, scales = torch.randn(n, k).to(torch.float8_e4m3fn), torch.rand(n // 16, 1) / 8
            self.dense = codes.float() * scales.repeat_interleave(16, 0)
            self.weight = bc.QuantTensor(codes, "FP8", scales=scales, block=(16, k))
        else:
            blocks = packed_samples.gguf_blocks(format, n, k)
            self.dense = packed.gguf_dequantize(blocks, format)
            self.weight = bc.QuantTensor(blocks, format)


def results(function, args, kwargs, convert, cotangents):
    """The outputs, then the gradient of each tensor that requires one."""
    args, kwargs = tree_map(convert, (args, kwargs))
    sources = [x for x in tree_leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
    outputs = tree_leaves(function(*args, **kwargs))
    cotangents += [torch.randn_like(y) for y in outputs[len(cotangents) :]]
    grads = torch.autograd.grad(outputs, sources, [c.to(y) for c, y in zip(cotangents, outputs)])
    assert [g.dtype for g in grads] == [x.dtype for x in sources]
    return *outputs, *grads


def agree(name, device, *args, ours=None, exact_on="cpu", **kwargs):
    def converted(x, where, dtype):
        if isinstance(x, Frozen):
            return x.dense.to(where, dtype) if dtype else x.weight.to(where)
        if not torch.is_tensor(x):
            return x
        dtype = dtype if x.is_floating_point() else None
        return x.detach().to(where, dtype).requires_grad_(x.requires_grad)

    cotangents, ours = [], ours or getattr(bt, name)
    found = results(ours, args, kwargs, lambda x: converted(x, device, None), cotangents)
    plain = getattr(reference, name)
    wanted = results(
        plain, args, kwargs, lambda x: converted(x, exact_on, torch.float64), cotangents
    )
    for i, (a, e) in enumerate(zip(found, wanted, strict=True)):
        error, eps = (a.to(e) - e).abs(), torch.finfo(found[0].dtype).eps
        eps *= 4 if found[0].dtype == F32 else 1
        assert error.norm() <= eps * e.norm() and error.max() <= 2 * eps * e.abs().max(), i


def mlp_arguments(rows, features, hidden, ranks, formats=(None,) * 3, dtype=F32):
    shapes = (hidden, features), (hidden, features), (features, hidden)
    weights = [Frozen(f, *shape) if f else normal(*shape) for f, shape in zip(formats, shapes)]
    adapters = [rank and adapter(*shape, rank, dtype) for rank, shape in zip(ranks, shapes)]
    return tokens(rows, features), *weights, *adapters


@pytest.mark.parametrize(("rank", "dtype"), [(16, BF16), (5, F32), (35, F32), (72, BF16)])
def test_linear_over_several_tiles(rank, dtype, card):
    weight, bias = normal(136, 264).requires_grad_(), tokens(136)
    agree("lora_linear", card, tokens(260, 264), weight, *adapter(136, 264, rank, dtype), 0.5, bias)


def test_a_thin_product_over_several_strips(card):
    agree(
        "lora_linear",
        card,
        tokens(130, 2200),
        normal(8, 2200),
        *adapter(8, 2200, 8),
        0.5,
        tokens(8),
    )


@pytest.mark.parametrize(
    ("ranks", "formats"),
    [
        ((16, 16, 16), (None, None, None)),
        ((3, None, 12), ("NF4", "Q4_0", "NF4")),
        ((None, 4, None), (None, "NF4", "Q4_0")),
    ],
)
def test_mlp_over_several_tiles(ranks, formats, card):
    agree("lora_mlp", card, *mlp_arguments(140, 64, 320, ranks, formats), (0.5, 2, 1))


def test_mlp_in_float16(card):
    arguments = tree_map_only(
        torch.Tensor, torch.Tensor.half, mlp_arguments(140, 64, 136, (16, 16, 16))
    )
    agree("lora_mlp", card, *arguments)


def test_mlp_with_dropout(card):
    arguments = mlp_arguments(140, 64, 136, (16, 16, 16))
    agree("lora_mlp", card, *arguments, dropout=0.25, generator=KEY)


@pytest.mark.parametrize("activation", ["silu", "relu", "gelu", "gelu_tanh"])
def test_gates_that_are_zero_or_saturated(activation, device):
    """One-hot tokens, so that each gate is an entry of the weight. All gradients are compared
    element by element, since the up projection is recovered by a division."""
    gates = torch.tensor(
        [0, -0.0, 1e-38, -1e-30, 1e-20, 1e-3, -0.5, 3, -6, -15, -80, -95, -1e4, 1e4, 1, 2]
    )
    x, down = torch.eye(16, dtype=BF16), torch.ones(1, 16, dtype=BF16)
    weights = gates.expand(16, 16).to(BF16), torch.randn(16, 16).to(BF16)

    def gradients(function, where, dtype):
        sources = [w.to(where, dtype).requires_grad_() for w in weights]
        y = function(x.to(where, dtype), *sources, down.to(where, dtype), activation=activation)
        return [grad.cpu().double() for grad in torch.autograd.grad(y.sum(), sources)]

    found, wanted = (
        gradients(bt.lora_mlp, device, BF16),
        gradients(reference.lora_mlp, "cpu", torch.float64),
    )
    torch.testing.assert_close(found, wanted, rtol=1.6e-2, atol=1e-5)


def test_qkv_over_several_tiles(card):
    weights = Frozen("NF4", 192, 64), normal(96, 64), Frozen("Q4_0", 96, 64)
    adapters = adapter(192, 64, 16), adapter(96, 64, 12), adapter(96, 64, 16)
    agree("lora_qkv", card, tokens(2, 70, 64), *weights, 4, 2, *adapters, 2.0, tokens(384))


@pytest.mark.parametrize("format", ["NF4", "Q4_0", "GPTQ"])
def test_few_rows_stay_packed(format, device):
    agree("lora_linear", device, tokens(3, 128), Frozen(format, 32, 128), *adapter(32, 128, 4), 2.0)


def test_fp8_blocks():
    agree("lora_linear", "cpu", tokens(9, 128), Frozen("FP8", 32, 128), *adapter(32, 128, 4), 2.0)


@pytest.mark.parametrize("wanted", range(10))
def test_one_gradient_alone(wanted):
    arguments = mlp_arguments(5, 8, 12, (2, 3, 4))
    arguments = tree_map_only(torch.Tensor, lambda x: x.detach().float(), arguments)
    tree_leaves(arguments)[wanted].requires_grad_()
    agree("lora_mlp", "cpu", *arguments)


def test_the_backward_pass_keeps_nothing_dequantised():
    x, *weights, gate, up, down = mlp_arguments(4, 64, 128, (8, 8, 8), ("NF4", "Q4_0", "NF4"))
    weights, kept = [each.weight for each in weights], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        bt.lora_mlp(x, *weights, gate, up, down, residual=tokens(4, 64))
    given = x, gate, up, down, [[each.data, *each.parts.values()] for each in weights]
    addresses = {tensor.data_ptr() for tensor in tree_leaves(given)}
    made = [tuple(t.shape) for t in kept if t.data_ptr() not in addresses]
    assert made == [(4, 128), (4, 128), (4, 16), (4, 8)]


def test_each_adapter_drops_its_own_inputs():
    x, zeros, pair = torch.ones(1, 64, 16), torch.zeros(16, 16), [torch.eye(16)] * 2
    q, k, v = bt.lora_qkv(x, zeros, zeros, zeros, 1, 1, pair, pair, pair, dropout=0.5)
    assert q.unique().tolist() == [0, 2]
    for a, b in (q, k), (k, v), (q, v):
        assert 0.4 < (a == b).float().mean() < 0.6


def test_autocast_leaves_weights_and_adapters_as_they_are():
    def cast(*args):
        with torch.autocast("cpu", BF16):
            y = bt.lora_mlp(*args)
        assert y.dtype == BF16
        return y

    x, *rest = mlp_arguments(5, 64, 64, (4, 4, 4), ("NF4", None, "Q4_0"))
    rest[1] = rest[1].float()
    agree("lora_mlp", "cpu", x.float(), *rest, ours=cast)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_quantised_weight_under_torch_compile(dynamic):
    def function(*args):
        return bt.lora_mlp(*args)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    arguments = mlp_arguments(40, 64, 128, (8, 8, 8), ("NF4", "GPTQ", "Q4_0"))
    arguments[1].weight.parts["nested_offset"] = arguments[1].weight.parts["nested_offset"].item()
    agree("lora_mlp", "cpu", *arguments, ours=compiled)


def test_a_quantised_weight_in_jax():
    frozen, x, (a, b) = Frozen("NF4", 16, 64), tokens(5, 64, dtype=F32), adapter(16, 64, 3)
    loss = reference.lora_linear(x.double(), frozen.dense, a, b, 0.5).square().sum()

    def array(tensor):
        return jax.numpy.asarray(tensor.detach().numpy())

    def squared(x, a, b, weight):
        return (bj.lora_linear(x, weight, a, b, 0.5) ** 2).sum()

    found = jax.jit(jax.grad(squared, (0, 1, 2)))(*map(array, (x, a, b)), frozen.weight.map(array))
    for grad, expected in zip(found, torch.autograd.grad(loss, (x, a, b)), strict=True):
        torch.testing.assert_close(torch.from_dlpack(grad), expected)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"gate_lora": [normal(2, 8)]}, "'gate_lora' must be a pair"),
        ({"up_lora": [normal(12, 2), normal(2, 8)]}, r"'up_lora\[0\]' has shape \(12, 2\)"),
        ({"up_lora": [normal(2, 8), normal(12, 3)]}, r"'up_lora\[1\]' .* must be \(12, 2\)"),
        ({"up_weight": normal(10, 8)}, "'up_weight' has 10 outputs"),
        ({"down_weight": normal(12, 8)}, "'down_weight' has 8 inputs; it must have 12"),
        ({"down_weight": torch.zeros(8, 12, dtype=torch.uint8)}, "'down_weight' is uint8"),
        ({"down_weight": [normal(8, 12)]}, "must be a tensor or a QuantTensor"),
        ({"scale": (1, 2)}, "one each for gate, up, down"),
        ({"dropout": 1.5}, "'dropout' is 1.5"),
    ],
)
def test_bad_arguments(changed, message):
    weights = {
        "gate_weight": normal(12, 8),
        "up_weight": normal(12, 8),
        "down_weight": normal(8, 12),
    }
    with pytest.raises(bc.BaracudaError, match=message):
        bt.lora_mlp(tokens(3, 8), **weights | changed)


@gpu
@pytest.mark.parametrize("format", [None, "NF4"])
@pytest.mark.parametrize(("rows", "at_once"), [(64, 1), (200, 200), (3001, 3001)])
def test_the_mlp_of_a_model(rows, at_once, format):
    """Single rows are taken many times: one has only 16 latents, too few for a mean error."""

    def in_turn(x, *rest):
        return torch.cat([bt.lora_mlp(some, *rest) for some in x.split(at_once)])

    arguments = mlp_arguments(rows, 2048, 8192, (16, 16, 16), (format,) * 3)
    agree("lora_mlp", "cuda:0", *arguments, 0.5, ours=in_turn, exact_on="cuda:0")


def test_a_row_does_not_depend_on_its_batch(card):
    x, weight, (a, b) = tokens(140, 320), normal(136, 320), adapter(136, 320, 16)
    x, *rest = (t.detach().to(card) for t in (x, weight, a, b))
    invariant = bc.Preference(batch_invariant=True)
    whole, part = (bt.lora_linear(rows, *rest, prefer=invariant) for rows in (x, x[131:134]))
    assert torch.equal(whole[131:134], part)
