"""Fused functions under PyTorch's autograd, modes, transforms and compilers."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt

DEVICES = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
FUSED = "baracuda.fused.default"


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def block(ops, x, w):
    rows, width = x.shape
    h = ops.rms_norm(x * 2 + 1, (width,), 1 + w, 1e-6)
    h = h.reshape(rows, 2, width // 2).transpose(1, 2)[: rows - 1]
    return ops.softmax(h[..., 0] * ops.silu(h[..., 1]), -1) * h.sum((1, 2))[:, None]


fused = bt.fuse(lambda x, w: block(bt, x, w))


def plain(x, w):
    return block(F, x, w)


def inputs(*shape, device="cpu", dtype=torch.float64):
    shapes = shape, shape[-1:]
    return [torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in shapes]


def both_passes(function, *args, sources=None):
    y = function(*args)
    sources = sources or [x for x in args if torch.is_tensor(x)]
    return y, torch.autograd.grad(y.sin().sum(), sources)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names += [str(function)] * (function.namespace == "baracuda")
        return function(*args, **kwargs or {})


def noting(graphs):
    def compiler(graph, _):
        graphs.append([str(n.target) for n in graph.graph.nodes if "baracuda" in str(n.target)])
        return graph

    return aot_autograd(fw_compiler=compiler)


def test_derivatives_of_every_order_and_mode():
    args = inputs(3, 4)
    assert torch.autograd.gradcheck(fused, args, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(fused, args, fast_mode=True)


def squared(f):
    return lambda x, w: f(x, w).square().sum()


TRANSFORMS = {
    "grad": lambda f, x, w: torch.func.grad(squared(f), (0, 1))(x[0], w),
    "jvp": lambda f, x, w: torch.func.jvp(f, (x[0], w), (x[1], w)),
    "jacrev": lambda f, x, w: torch.func.jacrev(f, 1)(x[0], w),
    "hessian": lambda f, x, w: torch.func.hessian(squared(f), 1)(x[0], w),
    "vmap": lambda f, x, w: both_passes(torch.vmap(f, (1, None)), x, w),
    "vmap of weights": lambda f, x, w: both_passes(torch.vmap(f, (None, 0)), x[0], x[1]),
    "vmap twice": lambda f, x, w: torch.vmap(torch.vmap(f, (0, None)), (None, 0))(x, x[0]),
    "each example": lambda f, x, w: torch.vmap(torch.func.grad(squared(f), 1), (0, None))(x, w),
    "functionalize": lambda f, x, w: torch.func.functionalize(f)(x[0].detach(), w.detach()),
    "checkpoint": lambda f, x, w: both_passes(
        lambda *a: checkpoint(f, *a, use_reentrant=False), x[0], w
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    args = inputs(5, 3, 4)
    assert_close(TRANSFORMS[name](fused, *args), TRANSFORMS[name](plain, *args))


@pytest.mark.parametrize("name", ["vmap", "vmap of weights", "each example"])
def test_vmap_stays_fused(name):
    args = inputs(5, 3, 4)
    with Calls() as calls:
        TRANSFORMS[name](fused, *args)
    assert calls.names == [FUSED] * 2


def test_vmap_of_a_call_with_no_batch_axis():
    function = bt.fuse(lambda x: bt.dropout(x * 2, 0.5) + 1)
    for randomness in "same", "different":
        y = torch.vmap(function, randomness=randomness)(torch.ones(2, 64))
        assert y.unique().tolist() == [1, 5]
        assert torch.equal(*y) == (randomness == "same")


def test_a_checkpoint_draws_the_same_mask():
    x = torch.ones(64, requires_grad=True)
    y = checkpoint(bt.fuse(lambda x: bt.dropout(x.exp(), 0.5)), x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    x, w = inputs(3, 4)
    with mode():
        y = fused(x * 1, w)
        assert_close(y, plain(x, w))
    assert not y.requires_grad


@DEVICES
def test_autocast(device):
    def function(x, w):
        h = F.linear(x, w)
        with torch.autocast(x.device.type, enabled=False):
            return h.relu(), F.linear(x, w), F.mse_loss(h.float(), x[:, :1].expand_as(h))

    x, w = (torch.randint(3, (n, 8), device=device).float().requires_grad_() for n in (4, 5))
    with torch.autocast(x.device.type, torch.bfloat16):
        found, expected = bt.fuse(function)(x, w), function(x, w)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y[0].sum(), (x, w)) for y in (found, expected)))


def test_default_dtype():
    i = torch.arange(5)
    torch.set_default_dtype(torch.float64)
    try:
        found = bt.fuse(lambda i: (i / 3, bt.sin(i) * 0.1, bt.ones((2,)) / 3))(i)
        assert_close(found, (i / 3, i.sin() * 0.1, torch.ones(2) / 3), rtol=1e-14, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_tensors_without_data():
    y, (dx, dw) = both_passes(fused, *inputs(3, 4, device="meta"))
    assert y.is_meta and (y.shape, dx.shape, dw.shape) == ((2, 2), (3, 4), (4,))
    with FakeTensorMode():
        assert both_passes(fused, *inputs(3, 4))[0].shape == (2, 2)


@DEVICES
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("compiler", ["eager", "aot_eager", "inductor"])
def test_compiles_whole(device, compiler, dynamic):
    compiled = torch.compile(fused, fullgraph=True, backend=compiler, dynamic=dynamic)
    for rows in 5, 7:
        args = inputs(rows, 6, device=device)
        assert_close(both_passes(compiled, *args), both_passes(plain, *args))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_holds_one_call_each_way(dynamic):
    graphs = []
    compiled = torch.compile(fused, fullgraph=True, backend=noting(graphs), dynamic=dynamic)
    for rows in (5, 7, 9) if dynamic else (5,):
        args = inputs(rows, 6)
        assert_close(both_passes(compiled, *args), both_passes(plain, *args))
    assert graphs == [[FUSED], [FUSED]]


inner = bt.fuse(lambda x: bc.ops.tanh(x))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(6, dtype=torch.float64))
        self.linear = torch.nn.Linear(6, 6, dtype=torch.float64)

    @bt.fuse
    def forward(self, x):
        return inner(self.linear(x)) * bt.exp(self.weight) - self.weight * x

    def expected(self, x):
        return self.linear(x).tanh() * self.weight.exp() - self.weight * x


@pytest.mark.parametrize("checkpointed", [False, True])
def test_compiled_parameters_have_gradients(checkpointed):
    graphs, (x, _) = [], inputs(3, 6)

    @torch.compile(fullgraph=True, backend=noting(graphs))
    def run(layer, x):
        return checkpoint(layer, x, use_reentrant=False) if checkpointed else layer(x)

    for layer in Layer(), Layer():
        sources = [x, *layer.parameters()]
        expected = both_passes(layer.expected, x, sources=sources)
        assert_close(both_passes(run, layer, x, sources=sources), expected)
    assert checkpointed or graphs == [[FUSED], [FUSED]]


def test_compiled_closures_are_read_afresh():
    x, w = inputs(3, 6)
    compiled = torch.compile(bt.fuse(lambda x: x * w), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        assert_close(both_passes(compiled, x, sources=[w]), both_passes(x.mul, w))
        w = inputs(6)[0]


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_changing_number_under_compile(compiler):
    """There are more values than Dynamo would compile graphs."""
    function = bt.fuse(lambda x, t, n: bt.softmax(x / t, -1) * n)
    compiled, x = torch.compile(function, fullgraph=True, backend=compiler), inputs(3, 6)[0]
    for n in range(2, 14):
        expected = both_passes(lambda x, t, n: (x / t).softmax(-1) * n, x, n / 7, n)
        assert_close(both_passes(compiled, x, n / 7, n), expected)


def test_int_arguments_under_dynamic_shapes():
    def function(x, dim, heads):
        h = x.view(x.size(0), heads, -1).softmax(dim).transpose(dim, 0)
        return h.sum(dim) * x.shape[-1] ** -0.5, F.log_softmax(x[:, heads::heads], -1)

    compiled = torch.compile(bt.fuse(function), fullgraph=True, backend="aot_eager", dynamic=True)
    for rows, dim, heads in (5, 2, 2), (7, 2, 3):
        x = torch.randn(rows, 12)
        assert_close(compiled(x, dim, heads), function(x, dim, heads))


def test_many_functions_compile_apart():
    x = torch.randn(3)
    for n in range(10):
        function = bt.fuse(eval(f"lambda x: x + {n}"))
        assert_close(torch.compile(function, fullgraph=True, backend="eager")(x), x + n)


def test_fuse_within_compiled_code():
    def outer(x, w):
        return bt.fuse(lambda y: bt.tanh(y * w) + x)(x)

    graphs, args = [], inputs(3, 6)
    found = both_passes(torch.compile(outer, fullgraph=True, backend=noting(graphs)), *args)
    assert_close(found, both_passes(lambda x, w: (x * w).tanh() + x, *args))
    assert graphs == [[FUSED], [FUSED]]


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_a_graph_break_inside(compiler):
    @bt.fuse
    def function(x, w):
        h = x * w
        torch._dynamo.graph_break()
        return bt.tanh(h)

    compiled, args = torch.compile(lambda x, w: function(x + 1, w) * 2, backend=compiler), inputs(3)
    expected = both_passes(lambda x, w: ((x + 1) * w).tanh() * 2, *args)
    for _ in range(2):
        assert_close(both_passes(compiled, *args), expected)


def test_compiled_mutation_and_draws():
    x, w = inputs(50, 6)
    ours, theirs = ([torch.ones(6, dtype=x.dtype) for _ in range(2)] for _ in range(2))
    function = bt.fuse(lambda x: bt.dropout(bt.batch_norm(x * w, *ours, training=True) + 9, 0.5))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    first, second = compiled(x), compiled(x)
    for y in first, second:
        assert_close(y, (F.batch_norm(x * w, *theirs, training=True) + 9) * 2 * (y != 0))
    assert_close(ours, theirs)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_compiled_writes_in_place(compiler):
    def function(x, w):
        before = x * w
        x += w
        before *= x
        with torch.no_grad():
            frozen = x * w
        return before + frozen

    (x, w), found = inputs(3, 6), []
    for run in function, torch.compile(bt.fuse(function), fullgraph=True, backend=compiler):
        own = x.detach().clone()
        found.append((run(own, w.detach()), own))
    assert_close(*found)


LOAD = """
import sys, torch, baracuda_torch
x, expected = torch.load(sys.argv[1] + "/data")
y = torch.export.load(sys.argv[1] + "/layer.pt2").module()(x)
torch.testing.assert_close((y, torch.autograd.grad(y.sin().sum(), x)), expected)
"""


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    layer, (x, _), shapes = Layer(), inputs(7, 6), ({0: torch.export.Dim("rows", min=2)},)
    exported = torch.export.export(layer, (x[:3].detach(),), dynamic_shapes=shapes, strict=strict)
    assert str(exported.graph).count(FUSED) == 1
    assert_close(exported.module()(x), layer.expected(x))
    if not strict:
        torch.export.save(exported, tmp_path / "layer.pt2")
        torch.save((x, both_passes(layer.expected, x)), tmp_path / "data")
        subprocess.run([sys.executable, "-c", LOAD, tmp_path], check=True)


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_passes():
    args, graph, side = inputs(5, 64, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        both_passes(fused, *args)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        found = both_passes(fused, *args)
    for _ in range(2):
        args[0].data.normal_()
        graph.replay()
        assert_close(found, both_passes(plain, *(x.detach().requires_grad_() for x in args)))


@pytest.mark.gpu
def test_a_cuda_graph_draws_anew():
    function, graph = bt.fuse(lambda x: bt.dropout(x * 2, 0.5) + 1), torch.cuda.CUDAGraph()
    x = torch.ones(4096, device="cuda")
    function(x)
    with torch.cuda.graph(graph):
        y = function(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert y.unique().tolist() == [1, 5] and not torch.equal(first, y)


@pytest.mark.gpu
def test_it_runs_on_the_current_stream():
    (x, w), side = (t.detach() for t in inputs(5, 64, device="cuda")), torch.cuda.Stream()
    late = torch.zeros_like(x)
    fused(late, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        y = fused(late.copy_(x), w)
    side.synchronize()
    assert_close(y, plain(x, w))


@pytest.mark.gpu
def test_tensors_on_two_devices():
    a, b, scale = torch.randn(5, device="cuda"), torch.randn(3), torch.tensor(2.0)
    assert_close(bt.fuse(lambda a, b: (a * scale, b + 1))(a, b), (a * 2, b + 1))
