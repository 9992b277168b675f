"""What a fused function may do. Each runs beside the same function of PyTorch's own ops."""

import copy
import dataclasses
import gc
import pickle
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
import test_conformance
from baracuda_core.planning import program
from baracuda_torch.front import TorchFront
from conformance import runners
from conformance.check import check
from test_conformance import typical, usual_dtype


def pytest_generate_tests(metafunc):
    if "op" in metafunc.fixturenames:
        test_conformance.pytest_generate_tests(metafunc)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gradients(result, sources):
    outputs = [y for y in tree_leaves(result) if torch.is_tensor(y) and y.requires_grad]
    seeds = [torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape) for y in outputs]
    return result, outputs and torch.autograd.grad(outputs, sources, seeds, materialize_grads=True)


def assert_as_pytorch(function, *args, reference=None):
    sources = [x for x in tree_leaves(args) if torch.is_tensor(x) and x.requires_grad]
    found, expected = bt.fuse(function)(*args), (reference or function)(*args)
    assert_close(with_gradients(found, sources), with_gradients(expected, sources))


def test_every_op(op):
    for sample in typical(op, usual_dtype(op))[:1]:
        check(op, sample, runners.fused, "cpu")


W, ROWS = torch.linspace(0.5, 2, 6, dtype=torch.float64), torch.tensor([[3, -1], [0, 0]])
EXPRESSIONS = """
    2 - x; x / 3; 2 ** x; x ** 2; x.abs() ** 0.5; -x + (+x); abs(x)
    x.detach() // 0.3; x % 0.3; 7 % (x.detach() + 9)
    np.float32(2) * x; x - np.float64(2); np.int64(3) + x; x * True
    W - x; W / x; W ** x; W @ x.T; x @ W; W // x.detach(); W % x
    W < x; W == x; x >= W; 1 < x; x != None
    ~(x > 0) | (W > 1); (W > 1) & (x > 0); (x > 0) ^ True; x.long() << 2; 64 >> x.abs().long()
    x[1]; x[-1, 2]; x[:, 1:4]; x[..., None, -3:]; x[::2, 1::3]; x[3:1]; x[:, 9:]
    x[:, 5::4] * 2; x[np.int64(1)]; x[ROWS]; x[:, ROWS] * 2; x[ROWS, ROWS.T]; x[1, ROWS]; x[()]
    W[(x > 0).long()]; x[torch.arange(4), x.argmax(1)]; [*x]; x[:, :3] * x[:, 3:]
    x.reshape(3, -1) * 2; x.view(2, 2, 6).permute(2, 0, 1); (x * 2).T.reshape(-1); x.mT; x.t()
    x.flatten(); x.unflatten(1, (2, 3)); x[:1].expand(4, -1) * x; W.expand_as(x) * x; x.unbind(1)
    x.chunk(2, -1); x.split([1, 3]); x.repeat(2, 1); x.flip(0, 1); x.transpose(0, 1).contiguous()
    x.sum(); x.mean(-1, keepdim=True); x.sum(axis=0); x.max(1).values; x.var(0); x.softmax(-1)
    x.float().to(x.dtype); x.to("cpu", torch.float32); W.float().type_as(x); W.to(x); x.clone()
    x.detach() * x; x.where(x > 0, W); x.masked_fill(x > 0, 1.0); x.clamp(min=0); x.pow(2).rsqrt()
    torch.exp(x); torch.cat([x, x * 2], dim=1); torch.where(x > 0, x, 0.0); torch.flatten(x)
    F.silu(x); F.softmax(x, -1); F.gelu(x, approximate="tanh"); F.layer_norm(x, (6,), W)
    F.linear(x, x); F.cross_entropy(x, torch.arange(4)); F.dropout(x, 0.5, False); F.relu(x)
    (x * 2).add_(W).relu_(); F.relu(x * 2, inplace=True); x / x.size(-1) * x.numel() * len(x)
    (x * 2, (x * 3).detach(), W.to(x) * (x > 0))
    x * torch.ones(x.shape, dtype=x.dtype, device=x.device); x + torch.zeros_like(x)
"""


@pytest.mark.parametrize(
    "text", EXPRESSIONS.replace("\n", ";").strip("; ").split(";"), ids=str.strip
)
def test_expression(text):
    assert_as_pytorch(eval(f"lambda x: {text}"), randn(4, 6))


def test_every_slice():
    x, ends = np.arange(7.0), (None, -9, -3, 0, 2, 6, 9)
    slices = [slice(a, b, c) for a in ends for b in ends for c in (None, 2, 3, 9, -1, -2, -4)]
    for piece, chosen in zip(bc.fuse(lambda x: [x[s] for s in slices])(x), slices):
        np.testing.assert_array_equal(bc.asarray(piece).numpy(), x[chosen], str(chosen))


def test_a_bad_index_does_not_land_in_the_next_row():
    with pytest.raises(IndexError):
        bt.fuse(lambda x, i, j: x[i, j])(randn(4, 6), torch.tensor([0]), torch.tensor([6]))


def test_any_namespace_and_factories():
    def function(x):
        y = bc.ops.silu(x) + bj.tanh(x) * bt.arange(6) + bc.ops.full((4, 1), 2.5)
        return y, bt.ones((2,))

    def reference(x):
        return F.silu(x) + x.tanh() * torch.arange(6) + 2.5, torch.ones(2)

    assert_as_pytorch(function, randn(4, 6), reference=reference)


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Scaled:
    tensor: object
    scale: float

    def __post_init__(self):
        object.__setattr__(self, "scale", self.scale * 2)


def test_nested_arguments_and_results():
    @bt.fuse
    def function(pair, /, *rest, named, flag=False):
        y = pair.first * named["in"].tensor * named["in"].scale + rest[0][0]
        return {"y": y, "more": [Pair(y, pair.second), None, "text", flag]}

    a, b, c = randn(3), randn(3), randn(3)
    result = function(Pair(a, b), [c], named={"in": Scaled(b, 1.5)}, flag=True)
    assert_close(result["y"], a * b * 3 + c)
    (first, second), *others = result["more"]
    assert first is result["y"] and second is b and others == [None, "text", True]


@pytest.mark.parametrize("compiled", [False, True])
def test_what_is_stored_in_an_argument_reaches_the_caller(compiled):
    @bt.fuse
    def step(x, cache, seen):
        cache["keys"] = bt.cat([cache["keys"], x * 2])
        seen.append(x + 1)

    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    x, cache, seen = torch.ones(1), {"keys": torch.zeros(1), "other": (other := torch.ones(2))}, []
    run(x, cache, seen)
    assert_close((cache, seen), ({"keys": torch.tensor([0.0, 2]), "other": other}, [x + 1]))


def test_a_view_of_an_argument_stays_one():
    x = torch.zeros(2, 3)
    bt.fuse(lambda x: x.T[1])(x)[0] = 5
    assert x[0, 1] == 5


@bt.fuse
def gate(x, w):
    """Its own words."""
    return bt.silu(x) * w


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(randn(6))
        self.gate, self.bound = gate, bt.fuse(self.scaled)

    def scaled(self, x):
        return x * self.weight

    @bt.fuse
    def forward(self, x):
        return self.gate(self.bound(x), self.weight)


@pytest.fixture
def programs(monkeypatch):
    """The programs that are run."""
    found = []

    def spying(run):
        def spy(front, op, values, *rest):
            found.append(program.read(values[0]) if op.name == "fused" else op.name)
            return run(front, op, values, *rest)

        return spy

    for name in ("results", "direct"):
        monkeypatch.setattr(TorchFront, name, spying(getattr(TorchFront, name)))
    return found


def test_nested_functions_and_methods_are_one_program(programs):
    block, x = Block(), randn(4, 6)
    with torch.no_grad():
        assert_close(block(x), F.silu(x * block.weight) * block.weight)
    assert len(programs) == 1
    assert (gate.__name__, gate.__doc__) == ("gate", "Its own words.")
    assert len(Block.forward.explain(block, x).launches) == 1


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_module_has_its_own_weights(copied):
    block, x = Block(), randn(4, 6)
    other = copied(block)
    other.weight.data.fill_(2)
    assert_close(other(x), F.silu(x * 2) * 2)
    other(x).sum().backward()
    assert block.weight.grad is None and other.weight.grad is not None


def test_what_is_closed_over_is_read_afresh():
    w, scale, flag, x = randn(6), 2.0, True, randn(4, 6)
    function = bt.fuse(lambda x: (bt.tanh(x) if flag else x) * w * scale)
    for _ in range(2):
        expected = (x.tanh() if flag else x) * w * scale
        assert_close(with_gradients(function(x), [x, w]), with_gradients(expected, [x, w]))
        w, scale, flag = randn(6), -1.5, False


def test_a_number_argument_changes_no_program(programs):
    function = bt.fuse(lambda x, eps, n: bt.layer_norm(x * n, (6,), eps=eps) ** n)
    x = randn(4, 6).detach()
    for eps, n in (1e-5, 2), (0.1, 3), (0.0, 1), (1.0, 5):
        assert_close(function(x, eps, n), F.layer_norm(x * n, (6,), eps=eps) ** n)
    assert len({*programs}) == 1


@pytest.mark.parametrize("use", [bool, float, np.asarray, lambda x: x.item(), range])
def test_a_value_names_the_line(use):
    def function(x):
        return use(x.sum() > 0)

    with pytest.raises(ValueError, match=r"test_tracing.py, line \d+: `.*(use\(x|item).*where"):
        bt.fuse(function)(randn(3))


def test_errors_leave_nothing_behind():
    kept = []

    def function(x):
        kept.append(x * 2)
        return bt.add(x, torch.ones(5))

    with pytest.raises(ValueError, match="add: "):
        bt.fuse(function)(randn(3))
    assert_close(bt.neg(W), -W)
    for use in (lambda: kept[0] + 1, lambda: bt.neg(kept[0]), lambda: gate(kept[0], W)):
        with pytest.raises(ValueError, match="outlived its fused function"):
            use()
    with pytest.raises(TypeError, match=r"test_tracing.*cannot be fused"):
        bt.fuse(lambda x: torch.vander(x))(W)


@pytest.mark.parametrize("name", ["normal_", "bernoulli_", "stop_gradient", "numpy_T"])
def test_a_method_that_would_mean_something_else_is_absent(name):
    with pytest.raises(AttributeError, match=f"has no '{name}'"):
        bt.fuse(lambda x: getattr(x * 1, name)())(W)


def test_threads_trace_apart():
    barrier = threading.Barrier(3, timeout=60)

    def function(x, n):
        barrier.wait()
        y = bt.mul(x, n)
        barrier.wait()
        return y + 1

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(bt.fuse(function), W, n) for n in (2, 3)]
        assert_close(function(W, 4), W * 4 + 1)
        assert_close([future.result() for future in futures], [W * 2 + 1, W * 3 + 1])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_no_cycle_holds_a_tensor(requires_grad):
    gc.disable()
    try:
        for _ in range(2):
            x, w = (torch.ones(2, n, requires_grad=requires_grad) for n in (3, 1))
            y = bt.fuse(lambda x, w=w: bt.dropout(bt.softmax(x * w, -1)[0], 0.5))(x)
            alive = [*map(weakref.ref, (x, w, y))]
            del x, w, y
            assert [tensor() for tensor in alive] == [None] * 3
    finally:
        gc.enable()


def test_in_place_on_intermediates(programs):
    def function(x):
        h = same = x * 2
        h += x
        h *= W
        assert bt.add(h, 1, out=h) is same
        return same

    assert_as_pytorch(function, randn(6), reference=lambda x: x * 3 * W + 1)
    assert all(isinstance(each, program.Program) for each in programs)


def test_in_place_on_arguments_and_closed_over_tensors():
    def function(x, room):
        nonlocal total
        before = x * 2
        x += 1
        total += x.sum()
        view = room[1:]
        view *= 3
        return before + x, room + total

    found = []
    for run in function, bt.fuse(function):
        x, room, total = torch.arange(3.0), torch.ones(3), torch.zeros(())
        found.append((total, run(x, room), x, room))
    assert_close(*found)


def test_a_write_that_a_view_would_miss_is_refused():
    def function(x, cut):
        h = x * 2
        row = h[0]
        if cut:
            bt.nonzero(x)
        h += 1
        return row

    for cut in False, True:
        with pytest.raises(ValueError, match=r"`h \+= 1`"):
            bt.fuse(function)(randn(2, 3), cut)


@pytest.mark.parametrize(("package", "ones"), [(bt, torch.ones), (bc, np.ones), (bj, np.ones)])
@pytest.mark.parametrize("passed", [False, True])
def test_a_write_by_another_library_after_a_read_is_refused(package, ones, passed):
    w = ones(6)[::2]

    def function(x):
        y = x * w
        w[1] += 1
        return y

    with pytest.raises(ValueError, match="changed a tensor in place"):
        package.fuse(function)(w if passed else ones(3))


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("library", ["core", "torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_write_that_leaves_no_trace_comes_between_the_reads(library, size):
    xp = pytest.importorskip("cupy") if library == "cupy" else torch
    package = {"core": bc, "torch": bt}.get(library) or pytest.importorskip("baracuda_cupy")

    def function(x):
        row = bc.ops.narrow(w, 0, 1, 1)
        first, second = x * w[0] + 1, x * row + 1
        w[...] += 1
        return first, second, x * w[0] + 1, x * row + 1

    with torch.inference_mode():
        w, fused = xp.ones((2, size)), package.fuse(function)
        for before in 1, 2:
            found = [torch.from_dlpack(y).unique().tolist() for y in fused(xp.ones(size) * 10)]
            assert found == [[10 * before + 1]] * 2 + [[10 * before + 11]] * 2


def test_a_write_by_numpy_before_a_read_counts():
    w = np.ones(3)

    def function(x):
        w[1] = 5
        return x * w

    assert np.from_dlpack(bc.fuse(function)(np.ones(3))).tolist() == [1, 5, 1]


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training, programs):
    x, w, found = randn(5, 6), randn(6), []
    for ops, wrap in (F, lambda f: f), (bt, bt.fuse):
        mean, var = W.clone(), W.clone()

        def function(x, ops=ops, mean=mean, var=var):
            before = x.detach() * mean
            return ops.relu(ops.batch_norm(x * 2, mean, var, w, None, training)), before

        found.append((with_gradients(wrap(function)(x), [x, w]), mean, var))
    assert_close(*found)
    assert training or "batch_norm" not in programs


def test_a_cache_is_read_before_and_after_an_append():
    def function(k, keys, values):
        before = keys.sum()
        bt.kv_cache_append(k * 2, k * 3, keys, values, torch.ones(1, dtype=torch.int32))
        return before, (keys * values).sum()

    keys, values = torch.ones(2, 1, 1, 4, 8).unbind()
    found = bt.fuse(function)(torch.ones(1, 1, 2, 8), keys, values)
    assert_close(found, (torch.tensor(32.0), torch.tensor(16.0 + 16 * 6)))


def test_a_whole_module():
    nn, x = torch.nn, randn(5, 3)
    layers = nn.Linear(3, 4), nn.GELU(), nn.LayerNorm(4), nn.RMSNorm(4), nn.BatchNorm1d(4)
    module = nn.Sequential(*layers).double()
    assert_as_pytorch(module, x)
    assert bt.fuse(module).explain(x).backward_launches


def test_a_cut_under_no_grad_drops_no_gradient():
    def function(x):
        h = x.exp()
        with torch.no_grad():
            count, frozen = x.nonzero().sum(), x * 3
        return h * count * frozen

    assert_as_pytorch(function, randn(6))


def test_enable_grad_within_no_grad():
    def function(x):
        frozen = x * 3
        with torch.enable_grad():
            return x.exp() * frozen

    x = randn(6)
    with torch.no_grad():
        y = bt.fuse(function)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.exp() * x * 3)


@pytest.mark.parametrize(
    "make", [lambda: None, lambda: torch.manual_seed(1), lambda: bc.Generator(3)]
)
def test_draws_are_those_of_plain_calls(make):
    def function(x, generator):
        noise = bt.randint(0, 99, (6,), generator=generator)
        return bt.dropout(x * 2, 0.25, generator=generator), noise

    x, found = torch.ones(500, 6, requires_grad=True), []
    for run in function, bt.fuse(function):
        torch.manual_seed(0)
        generator = make()
        found.append([run(x, generator) for _ in range(2)])
    assert_close(*found)
    (y, _), (other, _) = found[1]
    assert not torch.equal(y, other) and abs((y == 0).float().mean() - 0.25) < 0.03
    assert_close(y.unique(), torch.tensor([0, 2 / 0.75]))
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_quantised_weights():
    blocks = torch.randint(-127, 128, (4, 34), dtype=torch.int8)
    blocks[:, :2] = torch.tensor([0.5], dtype=torch.float16).view(torch.int8)
    weight, x = (
        bc.QuantTensor(blocks.view(torch.uint8), "Q8_0"),
        torch.randn(2, 32).requires_grad_(),
    )
    assert_as_pytorch(
        lambda x, w: bt.relu(w.matmul(x * 2)) + w.dequantize().sum(),
        x,
        weight,
        reference=lambda x, _: F.relu(x @ blocks[:, 2:].float().T) + blocks[:, 2:].sum() / 2,
    )
