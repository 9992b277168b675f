"""Models and single calls under `enable()`, against the same code outside it."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.planning.gradients import Backward
from baracuda_torch.routing import kernels
from references.networks import decoder, distance, loss_and_gradients, resnet18, text

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def trained(model, optimizer, inputs):
    """The last step's loss and gradients, then the state that it leaves."""
    model = copy.deepcopy(model)
    optimizer = optimizer(model.parameters())
    for _ in range(2):
        step = loss_and_gradients(model, **inputs)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return step, model.state_dict()


def assert_trains_alike(model, optimizer, inputs, **tolerance):
    expected = trained(model, optimizer, inputs)
    with bt.enable() as report:
        found = trained(model, optimizer, inputs)
    assert not report.left, str(report)
    assert report.served.total() > 500
    assert_close(found, expected, **tolerance)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_llama_trains(attention, padded, device):
    model, ids = decoder(device=device, attn_implementation=attention), text(device)
    inputs = {"input_ids": ids, "labels": ids}
    if padded:
        inputs["attention_mask"] = (torch.arange(12) < torch.tensor([[12], [8]])).long().to(device)

    def optimizer(parameters):
        return torch.optim.AdamW(parameters, eps=1e-4, foreach=padded)

    assert_trains_alike(model, optimizer, inputs, rtol=1e-4, atol=1e-5)


def test_llama_in_bfloat16_is_as_near_to_float64(device):
    model, ids = decoder(device=device, use_cache=False).bfloat16(), text(device, shape=(4, 32))
    exact = loss_and_gradients(copy.deepcopy(model).double(), ids, labels=ids)
    theirs = distance(loss_and_gradients(model, ids, labels=ids), exact)
    with bt.enable() as report:
        ours = loss_and_gradients(model, ids, labels=ids)
    assert not report.left, str(report)
    assert distance(ours, exact) < 1.5 * theirs


def images(device, dtype):
    pixels = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(2))
    return {"pixel_values": pixels.to(device, dtype), "labels": torch.arange(4, device=device)}


def test_resnet18_trains(device):
    """In float64, where no ReLU's input is near enough to 0 for rounding to flip it."""

    def optimizer(parameters):
        return torch.optim.SGD(parameters, 0.01, momentum=0.9, weight_decay=1e-4)

    model, inputs = resnet18(device).double(), images(device, torch.float64)
    assert_trains_alike(model, optimizer, inputs, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_narrow_resnet18_in_float32(layout, device):
    model = resnet18(device, (8, 8, 16, 16)).to(memory_format=layout)
    inputs = images(device, torch.float32)
    expected = loss_and_gradients(copy.deepcopy(model), **inputs)
    with bt.enable() as report:
        found = loss_and_gradients(model, **inputs)
    assert not report.left, str(report)
    assert distance(found, expected) < 1e-3


@pytest.mark.parametrize("inside", ["both", "forward", "backward"])
@pytest.mark.parametrize("kernel", ["MATH", "FLASH", "EFFICIENT", "CUDNN"])
def test_attention_kernels_and_passes_mix(kernel, inside, device):
    if device == "cpu" and kernel in ("EFFICIENT", "CUDNN"):
        pytest.skip("PyTorch has it only on a GPU")
    torch.manual_seed(0)
    *inputs, grad = (torch.randn(2, 40, 4, 64, device=device).half() for _ in range(4))

    def passes(dtype, inside):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        with bt.enable() if inside in ("both", "forward") else nullcontext() as first:
            y = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in leaves), is_causal=True)
        with bt.enable() if inside in ("both", "backward") else nullcontext() as second:
            grads = torch.autograd.grad(y, leaves, grad.to(dtype).transpose(1, 2))
        assert all(r.served and not r.left for r in (first, second) if r), f"{first}; {second}"
        return [y, *grads]

    exact = passes(torch.float64, None)
    with sdpa_kernel(getattr(SDPBackend, kernel if kernel == "MATH" else f"{kernel}_ATTENTION")):
        found, theirs = passes(torch.float16, inside), passes(torch.float16, None)
    assert found[0].stride() == theirs[0].stride()
    assert_close(found, exact, rtol=2e-3, atol=4e-3, check_dtype=False)


def test_report(device):
    x = torch.rand(4, 4, device=device)
    with bt.enable() as report:
        y = torch.hash_tensor(x.T + 1, 0, keepdim=True).T.view(-1).sum()
        bt.silu_mul(x, x), torch.empty(3), y.item()
    x + 1
    assert report.served == {"aten.add.Tensor": 1, "aten.sum.default": 1}
    assert str(report) == (
        "2 calls served by Baracuda, 1 left to PyTorch: aten.hash_tensor.default (1)"
    )


def test_what_we_cannot_do_is_left_to_pytorch(device):
    x, z = torch.rand(3, 3, device=device), torch.rand(3, 3, dtype=torch.cfloat, device=device)
    sparse, resized = x.to_sparse(), x.new_empty(0)

    def calls():
        torch.manual_seed(0)
        made = [
            sparse + sparse,
            z.conj() @ z,
            x.hash_tensor(),
            torch.exp(x, out=resized).clone(),
        ]
        return [*made, torch.rand_like(x), torch.ones(2, device="meta").shape]

    with bt.enable() as report:
        found = calls()
    assert_close(found, calls())
    assert report.left.keys() >= {"aten.add.Tensor", "aten.exp.out", "aten.rand_like.default"}


def test_errors(device):
    x = torch.ones(3, device=device)
    with bt.enable():
        with pytest.raises(RuntimeError, match="size of tensor a"):
            x.add_(x.new_ones(2))
        with pytest.raises(RuntimeError, match="can't be cast"):
            x.long().mul_(0.5)
        with pytest.raises(IndexError):
            x.gather(0, torch.tensor([3], device=device))
            bc.synchronize()
        y = x.clone().requires_grad_().exp()
        y.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            y.sum().backward()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_default_dtype(dtype, device):
    ints, x = torch.tensor([3, 2**24 + 1], device=device), torch.rand(2, device=device)

    def calls():
        made = [torch.ones(2, device=device), torch.full((2,), 0.1, device=device)]
        made += [torch.arange(0.5, 3, device=device), torch.eye(2, device=device)]
        made += [ints.sqrt(), ints / 1, ints * 0.5, 1.5 ** ints.clamp(max=4), ints.atan2(ints)]
        made += [torch.where(ints > 3, 0.1, 2), ints.clamp(min=3.5), ints / x, x / ints, x.exp()]
        return [*made, *torch._foreach_div([ints], 3), torch.scalar_tensor(0.1, device=device)]

    torch.set_default_dtype(dtype)
    try:
        expected = calls()
        with bt.enable():
            found = calls()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(found, expected)
    assert found[5].tolist() == expected[5].tolist()


SIDE_INPUTS = {
    "mask": lambda x, s: F.scaled_dot_product_attention(*[x[None, None]] * 3, attn_mask=s),
    "class weights": lambda x, s: F.cross_entropy(x, s.softmax(-1), s[0].exp()),
    "slopes": lambda x, s: F.prelu(x, s[0]),
    "bounds": lambda x, s: x.clamp(s, s + 1),
    "fill": lambda x, s: x.masked_fill(x > 0, s[0, 0]),
    "exponent": lambda x, s: x.abs() ** s[0, 0],
    "weights of cov": lambda x, s: x.cov(aweights=s[0].exp()),
    "target": lambda x, s: F.mse_loss(x, s) + F.smooth_l1_loss(x, s),
    "scale": lambda x, s: F.layer_norm(x, [4], s[0]),
    "norm": lambda x, s: F.batch_norm(x, None, None, s[0], s[1], True),
}


@pytest.mark.parametrize("name", SIDE_INPUTS)
def test_side_inputs_have_their_first_and_second_derivatives(name, device):
    torch.manual_seed(0)
    inputs = [torch.randn(4, 4, device=device).double().requires_grad_() for _ in range(2)]

    def derivatives():
        first = torch.autograd.grad(
            SIDE_INPUTS[name](*inputs).sin().sum(), inputs, None, True, True
        )
        return first, torch.autograd.grad(sum(x.square().sum() for x in first), inputs)

    with bt.enable():
        found = derivatives()
    assert_close(found, derivatives())


def test_a_gradient_that_the_registry_lacks_is_left_to_pytorch(device, monkeypatch):
    x, bias = torch.randn(3, 4, device=device), torch.zeros(4, device=device, requires_grad=True)
    monkeypatch.setattr(Backward, "__call__", lambda rule, *_: [None] * len(rule.wanted))
    with bt.enable() as report:
        F.layer_norm(x, [4], torch.ones_like(bias), bias).sum().backward()
    assert bias.grad.tolist() == [3] * 4
    assert report.left == {"aten.native_layer_norm_backward.default": 1}


@pytest.mark.parametrize("mode", ["inference", "autocast", "checkpoint", "patched"])
def test_with_other_modes(mode, device):
    model, ids = decoder(device=device, use_cache=False), text(device)
    if mode == "checkpoint":
        model.gradient_checkpointing_enable()

    def run():
        if mode == "inference":
            with torch.inference_mode():
                return {"logits": model(ids).logits}
        with torch.autocast(torch.device(device).type, torch.float16, enabled=mode == "autocast"):
            return loss_and_gradients(model, ids, labels=ids)

    expected = run()
    if mode == "patched":
        bt.patch(model)
    with bt.enable() as report:
        found = run()
    assert not report.left, str(report)
    assert distance(found, expected) < (2e-2 if mode == "autocast" else 1e-4)


def test_views_and_calls_outside_the_block_do_not_enter_python(device):
    x, entered = torch.ones(4, 4, device=device), []

    def calls(function):
        function(), entered.clear()
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        try:
            function()
        finally:
            sys.setprofile(None)
        return len(entered) - 1

    with bt.enable():
        assert calls(lambda: (x.t()[1:].unsqueeze(0), x.reshape(-1), torch.empty_like(x))) == 0
        assert calls(lambda: x + x) > 0
    assert calls(lambda: x + x) == 0


def test_nested_blocks_and_other_threads(device):
    x = torch.ones(3, device=device, requires_grad=True)

    def own_block():
        with bt.enable() as report:
            x.cos()
        return report.served

    with ThreadPoolExecutor(1) as pool, bt.enable() as outer:
        with pytest.raises(KeyError), bt.enable() as inner:
            y = x.exp()
            raise KeyError
        assert pool.submit(own_block).result() == {"aten.cos.default": 1}
        pool.submit(x.tan).result()
        torch.autograd.grad(y, x, x)
    x.sin()
    assert inner.served == {"aten.exp.default": 1}
    assert outer.served == {"aten.exp.default": 1, "aten.mul.Tensor": 1}


def test_dispatch_modes_see_each_call(device):
    x = torch.randn(4, 4, device=device)
    with bt.enable() as report, FlopCounterMode(display=False) as inner:
        first = x @ x
    with FlopCounterMode(display=False) as outer, bt.enable():
        second = x @ x
    assert inner.get_total_flops() == outer.get_total_flops() == 128
    assert report.served + report.left == {"aten.mm.default": 1}
    assert_close([first, second], [x @ x] * 2)


def _dual(x):
    with torch.autograd.forward_ad.dual_level():
        y = torch.autograd.forward_ad.make_dual(x, x.cos())
        return tuple(torch.autograd.forward_ad.unpack_dual(torch.cat([y * x, x]).exp()))


def _meta(x):
    y = (x.to("meta") @ torch.ones(4, 2, device="meta")).relu_()
    return y.is_meta, tuple(y.shape)


UNUSUAL = {
    "subclass": lambda x: vars(TwoTensor(x, -x).sin() * 2)["b"],
    "conjugate": lambda x: [(z := torch.complex(x, x.T).conj()) * 2, z.clone(), z.T @ z, z.sum()],
    "negative": lambda x: [(n := torch.complex(x, x).conj().imag).clone(), n + 1, n.double()],
    "sparse": lambda x: ((s := x.relu().to_sparse()) @ x, (s * 2).to_dense(), s.sum()),
    "nested": lambda x: (torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged) * 2).values(),
    "meta": _meta,
    "forward mode": _dual,
    "transforms": lambda x: torch.func.vmap(torch.func.hessian(lambda r: r.sin().prod()))(x),
    "functionalize": lambda x: torch.func.functionalize(lambda y: y.clone()[0].add_(1) * y)(x),
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "compile": lambda x: torch.compile(_with_a_break, backend="aot_eager")(x),
}


def _with_a_break(x):
    y = x.sin() @ x
    return y * y.tolist()[0][0] + torch.compiler.disable(torch.exp, recursive=False)(x)


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_tensors_and_calls(name, device):
    x = torch.randn(4, 4, device=device, generator=torch.Generator(device).manual_seed(0))
    with bt.enable():
        found = UNUSUAL[name](x)
    assert_close(found, UNUSUAL[name](x))


def test_a_mode_serves_where_the_key_has_an_owner(device, monkeypatch):
    monkeypatch.setattr(kernels, "_libraries", list)
    x = torch.arange(16.0, device=device).view(4, 4)
    with bt.enable() as report, torch.inference_mode():
        found = torch.hash_tensor(F.linear(x, x.T))
    assert (report.served, report.left) == ({"aten.mm.default": 1}, {"aten.hash_tensor.default": 1})
    assert_close(found, torch.hash_tensor(x @ x))


def test_inductor_gets_the_strides_that_it_counts_on(device, request):
    if not request.config.getoption("--full"):
        pytest.skip("Inductor is slow to start")

    def solved(x):
        return torch.linalg.solve_triangular(x, x @ x, upper=True)

    x = torch.rand(2, 5, 5, device=device).double() + 1
    with bt.enable():
        found = torch.compile(solved)(x)
    assert_close(found, solved(x))
