"""flex_attention's values and gradients, on each backend and from each framework."""

import operator
import random
from functools import partial

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from torch.nn.attention import flex_attention as torch_flex
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.runners import to_torch
from conformance.samples import call
from references import attention_mods as mods
from references.attention_prefill import flex_attention

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
EACH_CASE = pytest.mark.parametrize("case", mods.CASES, ids=lambda case: case.__name__)


def ours(package, case, q, k, v, *tensors, xp=None, **options):
    return package.flex_attention(q, k, v, *case(xp or package, *tensors), **options)


def floats(tensors):
    return [x for x in tensors if x.is_floating_point()]


def differentiated(function, tensors, cotangents):
    """The results, then the gradients. An lse of -inf has no cotangent."""
    tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    made = function(*tensors)
    weights = [c.to(y) * y.isfinite() for c, y in zip(cotangents, made)]
    return [x.detach().cpu() for x in (*made, *torch.autograd.grad(made, floats(tensors), weights))]


def problem(case, dtype=torch.float64):
    """Operands, cotangents, and what `differentiated` should give."""
    tensors = mods.operands(case, dtype)
    exact = [x.double() if x.is_floating_point() else x for x in tensors]
    made = mods.reference(case, *exact)
    cotangents = [torch.randn(y.shape).to(dtype).double() * y.isfinite() for y in made]
    return tensors, cotangents, differentiated(partial(mods.reference, case), exact, cotangents)


def assert_near(found, wanted, dtype=torch.float64):
    """float64 is held to 1e-7, since a quotient of integers is a float32."""
    error = {torch.float64: 1e-7, torch.float32: 1e-5, torch.bfloat16: 2**-6}[dtype]
    for x, y in zip(found, wanted, strict=True):
        assert_close(x.double(), y, rtol=0, atol=error * y.nan_to_num(neginf=0).abs().max().item())


@EACH_CASE
@pytest.mark.parametrize("backend", ["cpu", GPU])
@pytest.mark.parametrize("xp", [bt, torch], ids=["ours", "torch"])
def test_in_pytorch(device, case, xp):
    tensors, cotangents, wanted = problem(case)
    tensors = [x.to(device) for x in tensors]
    assert_near(differentiated(partial(ours, bt, case, xp=xp), tensors, cotangents), wanted)


@pytest.mark.parametrize(
    ("backend", "case", "deterministic"),
    [
        ("simulator", mods.documents, False),
        ("simulator", mods.alibi, True),
        ("simulator80", mods.buckets, False),
        ("simulator80", mods.blocks, True),
        *(
            pytest.param("cuda", case, deterministic, marks=pytest.mark.gpu)
            for case in mods.CASES
            for deterministic in (False, True)
        ),
    ],
)
def test_on_tensor_cores(device, case, deterministic):
    tensors, cotangents, wanted = problem(case, torch.bfloat16)
    function = partial(ours, bt, case, prefer=bc.Preference(deterministic=deterministic))
    found = differentiated(function, [x.to(device) for x in tensors], cotangents)
    assert_near(found, wanted, torch.bfloat16)


@EACH_CASE
@pytest.mark.parametrize("backend", ["cpu", GPU])
def test_compiled(device, case):
    tensors, cotangents, wanted = problem(case)
    torch.compiler.reset()
    function = torch.compile(
        lambda *tensors: ours(bt, case, *tensors, xp=torch), fullgraph=True, backend="aot_eager"
    )
    assert_near(differentiated(function, [x.to(device) for x in tensors], cotangents), wanted)


@EACH_CASE
@pytest.mark.parametrize("xp", [bj, jax.numpy], ids=["ours", "jnp"])
def test_in_jax(case, xp):
    tensors, cotangents, wanted = problem(case)
    moving = [k for k, x in enumerate(tensors) if x.is_floating_point()]

    @jax.jit
    def both_passes(arrays, cotangents):
        def forward(*sources):
            given = {**dict(enumerate(arrays)), **dict(zip(moving, sources))}
            return tuple(ours(bj, case, *given.values(), xp=xp))

        made, pullback = jax.vjp(forward, *(arrays[k] for k in moving))
        return *made, *pullback(tuple(cotangents))

    with jax.enable_x64(True):
        found = both_passes(*([x.numpy() for x in xs] for xs in (tensors, cotangents)))
        assert_near([torch.tensor(np.asarray(x)) for x in found], wanted)


@pytest.mark.parametrize("by_hand", [False, True])
def test_on_a_sharded_batch(by_hand):
    """The bias is shared, and each device has its own row of the documents."""
    tensors, (cotangent, _), _ = problem(mods.documents, torch.float32)
    mesh, split = Mesh(np.array(jax.devices("cpu")[:2]), ("x",)), PartitionSpec("x")
    specs = split, split, split, PartitionSpec(), split

    def attend(*arrays):
        return ours(bj, mods.documents, *arrays).output

    attend = (
        jax.shard_map(attend, mesh=mesh, in_specs=specs, out_specs=split) if by_hand else attend
    )
    arrays = [jax.device_put(x.numpy(), NamedSharding(mesh, s)) for x, s in zip(tensors, specs)]
    gradient = jax.grad(lambda *xs: (attend(*xs) * cotangent.float().numpy()).sum(), (0, 1, 2, 3))
    found = [torch.tensor(np.asarray(x)) for x in jax.jit(gradient)(*arrays)]
    exact = [*(x.double() for x in tensors[:4]), tensors[4]]
    weights = cotangent, torch.zeros(cotangent.shape[:3])
    wanted = differentiated(partial(mods.reference, mods.documents), exact, weights)
    assert_near(found, wanted[2:], torch.float32)


@EACH_CASE
def test_on_numpy_arrays(case):
    tensors, cotangents, wanted = problem(case)
    arrays = [x.numpy() for x in tensors]
    assert_near(to_torch(ours(bc.ops, case, *arrays, xp=np)), wanted[:2])
    made, pullback = bc.vjp(bc.fuse(lambda *arrays: ours(bc.ops, case, *arrays)), *arrays)
    assert_near(to_torch([made, pullback(*cotangents)]), wanted)


@EACH_CASE
@pytest.mark.gpu
def test_on_cupy_arrays(case):
    import cupy

    import baracuda_cupy as bcp

    tensors, cotangents, wanted = problem(case)
    arrays, cotangents = ([cupy.asarray(x.numpy()) for x in xs] for xs in (tensors, cotangents))
    assert_near(to_torch(ours(bcp, case, *arrays, xp=cupy)), wanted[:2])
    made, pullback = bcp.vjp(bcp.fuse(lambda *arrays: ours(bcp, case, *arrays)), *arrays)
    assert_near(to_torch([made, pullback(*cotangents)]), wanted)


@EACH_CASE
@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_against_pytorchs(case):
    q, k, v, *tensors = mods.operands(case, torch.float32)
    score_mod, mask_mod = case(torch, *tensors)
    mask = mask_mod and torch_flex.create_block_mask(mask_mod, *q.shape[:3], k.shape[2], "cpu")
    torch.compiler.reset()
    wanted = torch_flex.flex_attention(q, k, v, score_mod, mask, enable_gqa=True)
    assert_close(bt.flex_attention(q, k, v, score_mod, mask_mod).output, wanted)


@EACH_CASE
def test_second_derivatives_and_forward_mode(case):
    tensors, (cotangent, _), _ = problem(case)
    tangents = [torch.randn_like(x) for x in floats(tensors)]

    def derivatives(function):
        def loss(*moving):
            given = iter(moving)
            y, _ = function(*(next(given) if x.is_floating_point() else x for x in tensors))
            return (y * cotangent).sin().sum()

        _, slope = torch.func.jvp(loss, (*floats(tensors),), (*tangents,))
        return slope, *torch.autograd.functional.vhp(loss, (*floats(tensors),), (*tangents,))[1]

    assert_near(derivatives(partial(ours, bt, case)), derivatives(partial(mods.reference, case)))


def test_gradients_of_each_example():
    tensors = mods.operands(mods.blocks)
    queries = torch.randn(3, *tensors[0].shape, dtype=torch.float64)

    def gradient(function, q):
        return torch.func.grad(lambda w: function(q, *tensors[1:3], w)[0].sin().sum())(tensors[3])

    found = torch.vmap(partial(gradient, partial(ours, bt, mods.blocks)))(queries)
    assert_near(found, [gradient(partial(mods.reference, mods.blocks), q) for q in queries])


@pytest.mark.parametrize("backend", ["cpu", "simulator", GPU])
def test_a_hidden_pair_adds_nothing(device):
    """There the score and its derivatives are NaN, and the index is out of range."""
    tensors = [*torch.randn(3, 1, 1, 150, 16).bfloat16(), torch.rand(20).bfloat16()]

    def attend(function, q, k, v, decay):
        def score_mod(score, b, h, i, j):
            return score * decay[i - j - 1] / torch.sqrt(i - j) * (i - j) / (i - j)

        return function(q, k, v, score_mod, lambda b, h, i, j: (j < i) & (i - j <= 20))

    cotangents = torch.randn(1, 1, 150, 16).bfloat16(), torch.zeros(1, 1, 150)
    wanted = differentiated(
        partial(attend, flex_attention), [x.double() for x in tensors], cotangents
    )
    tensors = [x.to(device) for x in tensors]
    found = differentiated(partial(attend, bt.flex_attention), tensors, cotangents)
    bc.synchronize()
    assert_near(found, wanted, torch.bfloat16)


@pytest.mark.parametrize(
    "mask_mod",
    [
        lambda b, h, i, j: i >= j,
        lambda b, h, i, j: i > j,
        lambda b, h, i, j: j <= i + 3,
        lambda b, h, i, j: j > i + 2,
        lambda b, h, i, j: (i - j < 4) & (j - i <= 2) & (i - j < 9),
        lambda b, h, i, j: ~(j > i) & (2 * i - 2 * j <= 5),
        lambda b, h, i, j: (i - j < 2) & (i - j > 2),
        lambda b, h, i, j: abs(j - i - 1) < 3,
        lambda b, h, i, j: abs(j - i) > 3,
        lambda b, h, i, j: abs(i - j) < 3,
        lambda b, h, i, j: (i >= j) | (j < 5),
        lambda b, h, i, j: i + h >= j,
        lambda b, h, i, j: i >= 2 * j,
        lambda b, h, i, j: i - j < 2.5,
        lambda b, h, i, j: j - i < 2**40,
        lambda b, h, i, j: (i * 2**31 + j * 2**33) % 7 < 3,
        lambda b, h, i, j: (i - j) // -3 == (j - i) % -4,
        lambda b, h, i, j: (i - j) // 1 + (j - 20) % 7 > (i * j) // 13,
        lambda b, h, i, j: (i ^ j) & 1 == (i >> 1) & 1,
        lambda b, h, i, j: h == b,
        lambda b, h, i, j: True,
        lambda b, h, i, j: False,
        torch_flex.and_masks(lambda b, h, i, j: i >= j, lambda b, h, i, j: i - j < 3),
        torch_flex.or_masks(lambda b, h, i, j: i >= j, torch_flex.noop_mask),
    ],
)
def test_masks(mask_mod):
    q, k, v = mods.operands(mods.blocks)[:3]
    wanted = flex_attention(q, k, v, None, mask_mod)
    assert_close([*bt.flex_attention(q, k, v, mask_mod=mask_mod)], [*wanted])


def random_integer(rng, depth):
    """A function of (b, h, i, j)."""
    if not depth:
        axis = rng.choice([0, 1, 2, 2, 3, 3])
        return lambda *pair: pair[axis]
    x, y = (random_integer(rng, rng.randrange(depth)) for _ in range(2))
    n = rng.choice([1, 2, 3, 7, 16, -1, -5, 100_003, 2**31 - 1, -(2**31)])
    binary = rng.choice([operator.add, operator.sub, operator.mul, operator.and_, torch.minimum])
    by_number = rng.choice([operator.add, operator.mul, operator.floordiv, operator.mod])
    return rng.choice(
        [
            *[lambda *pair: binary(x(*pair), y(*pair)), lambda *pair: by_number(x(*pair), n)] * 3,
            lambda *pair: n - abs(x(*pair)),
            lambda *pair: torch.where(x(*pair) > y(*pair), -y(*pair), n),
            lambda *pair: by_number(x(*pair), abs(y(*pair)) % 9 + 1),
        ]
    )


def test_random_index_arithmetic():
    """Each index reads what PyTorch's would, or raises as that does."""
    (q, k, v), table, served = mods.operands(mods.blocks)[:3], torch.randn(40).double(), 0
    for seed in range(400):
        rng = random.Random(seed)
        at, left, right = (random_integer(rng, rng.randrange(2, 6)) for _ in range(3))
        score_mod = lambda s, *pair, at=at: s + table[at(*pair)]  # noqa: E731
        mask_mod = [None, lambda *pair, x=left, y=right: x(*pair) <= y(*pair)][seed % 2]
        try:
            wanted, _ = flex_attention(q, k, v, score_mod, mask_mod)
        except IndexError:
            with pytest.raises(IndexError, match="out of range"):
                bt.flex_attention(q, k, v, score_mod, mask_mod)
        else:
            assert_close(bt.flex_attention(q, k, v, score_mod, mask_mod).output, wanted)
            served += 1
    assert 100 < served < 350


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0), (1, 1, 1, 1)])
def test_few_pairs_or_none(device, shape):
    q, k = torch.randn(*shape[:3], 8), torch.randn(*shape[:2], shape[3], 8)
    given = q, k, k.clone(), lambda s, b, h, i, j: s + j // 2, lambda b, h, i, j: (i + j) % 2 == 0
    check(find("flex_attention"), call(*given), device=device)


@pytest.mark.gpu
def test_in_a_cuda_graph():
    tensors = [x.cuda() for x in mods.operands(mods.documents)]
    ours(bt, mods.documents, *tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        made = ours(bt, mods.documents, *tensors)
    fresh = mods.operands(mods.documents)
    torch._foreach_copy_(tensors, [x.cuda() for x in fresh])
    graph.replay()
    assert_near([y.cpu() for y in made], mods.reference(mods.documents, *fresh))


@pytest.mark.parametrize("backend", ["simulator", GPU])
def test_a_quotient_on_the_edge_of_a_bucket(device):
    """In float32, 41 * (1 / 41) is below 1."""
    q, k = torch.zeros(2, 1, 1, 42, 8, dtype=torch.bfloat16, device=device)
    v = torch.arange(42, device=device).bfloat16()[:, None].expand(1, 1, 42, 8)
    output, _ = bt.flex_attention(q, k, v, lambda s, b, h, i, j: s + 50 * torch.floor(j / 41))
    assert output.eq(41).all()
