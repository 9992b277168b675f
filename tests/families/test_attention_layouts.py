"""Prefill attention in each layout and tiling of its kernels, against float64."""

from functools import partial
from itertools import accumulate, pairwise

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from references import attention_prefill

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
HOPPER = pytest.mark.parametrize("backend", ["simulator", GPU])
KERNELS = pytest.mark.parametrize("backend", ["simulator", "simulator80", GPU])
OWN, ORDERED = bc.Preference("kernel"), bc.Preference("kernel", deterministic=True)
INVARIANT = bc.Preference(batch_invariant=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def t(*shape):
    return torch.randn(shape).bfloat16()


def results(function, tensors, dy=None):
    inputs = [x.detach().requires_grad_(dy is not None) for x in tensors]
    y = function(*inputs)
    return [y.detach(), *(() if dy is None else torch.autograd.grad(y, inputs, dy.to(y)))]


def assert_near(found, wanted):
    for ours, exact in zip(found, wanted, strict=True):
        limit = 2**-6 * exact.abs().max().item()
        torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=limit)


def exact(*qkv, **options):
    return attention_prefill.flash_attention(*qkv, **options)[0]


def check(device, tensors, prefer=OWN, backward=True, view=lambda *qkv: qkv, **options):
    def ours(*tensors):
        return bt.flash_attention(*view(*tensors), **options, prefer=prefer)[0]

    q, _, v = view(*tensors)
    dy = t(*q.shape[:-1], v.shape[-1]) if backward else None
    wanted = results(lambda *x: exact(*view(*x), **options), [x.double() for x in tensors], dy)
    assert_near(results(ours, [x.to(device) for x in tensors], dy), wanted)


def operands(queries, keys, size, v_size=None, heads=1, key_heads=1, batch=1):
    shapes = (heads, queries, size), (key_heads, keys, size), (key_heads, keys, v_size or size)
    return [t(batch, *shape) for shape in shapes]


@HOPPER
@pytest.mark.parametrize(
    ("queries", "keys", "size"), [(197, 197, 64), (192, 1030, 64), (70, 520, 128), (9, 300, 80)]
)
def test_forward_tilings(device, queries, keys, size):
    check(device, operands(queries, keys, size, heads=6, key_heads=2), backward=False)


@HOPPER
@pytest.mark.parametrize(("size", "v_size"), [(64, 64), (128, 128), (96, 192), (256, 256)])
def test_a_fixed_order_of_sums(device, size, v_size):
    check(device, operands(150, 270, size, v_size, heads=2), ORDERED, causal=True)


@KERNELS
@pytest.mark.parametrize(("size", "v_size"), [(512, 512), (320, 128)])
def test_the_widest_heads(device, size, v_size):
    check(device, operands(40, 70, size, v_size, heads=2), causal=True)


@HOPPER
@pytest.mark.parametrize(("heads", "key_heads", "batch"), [(8, 1, 1), (4, 2, 2), (4, 2, 8)])
def test_groups_are_split_while_tasks_are_few(device, heads, key_heads, batch):
    batch *= 1 if device == "cpu" else 40
    check(device, operands(140, 70, 64, 64, heads, key_heads, batch))


def from_one_projection(x):
    """Of [batch, tokens, 4 + 2 + 2 heads, size]."""
    return x.transpose(1, 2).split([4, 2, 2], 1)


def tokens_first(x):
    return from_one_projection(x.transpose(0, 1).contiguous().transpose(0, 1))


def shared_by_the_batch(x):
    q, k, v = from_one_projection(x)
    return q, k[:1].expand_as(k), v[:1].expand_as(v)


@HOPPER
@pytest.mark.parametrize("view", [from_one_projection, tokens_first, shared_by_the_batch])
def test_stride_orders_are_read_in_place(device, view):
    x = t(2, 140, 8, 64)
    check(device, [x], view=view, causal=True)
    specs = (bc.Spec(y.shape, "bfloat16", y.stride(), device=device) for y in view(x))
    assert bc.plan("flash_attention", *specs, prefer=OWN).workspace_bytes < 1024


@KERNELS
@pytest.mark.parametrize("prefer", [OWN, ORDERED], ids=["atomic", "ordered"])
def test_many_packed_sequences_beside_nan(device, prefer):
    """More than the 32 that one round of the search covers. One sequence is NaN, and so are the
    rows outside all."""
    lengths = [127, 0, 129, 5, 128, *range(1, 31), 0, 64]
    offsets = [*accumulate(lengths, initial=3)]
    *tensors, dy = (t(offsets[-1] + 2, heads, 64) for heads in (2, 1, 1, 2))
    runs = [slice(*ends) for ends in pairwise(offsets)]
    margins = [slice(0, 3), slice(-2, None)]
    for x in *tensors, dy:
        for rows in runs[3], *margins:
            x[rows] = torch.nan
    placed = torch.tensor(offsets, device=device)
    ours = partial(bt.varlen_attn, window_size=(-1, 0), enable_gqa=True, prefer=prefer)
    found = results(
        lambda *qkv: ours(*qkv, placed, placed, 129, 129), [x.to(device) for x in tensors], dy
    )
    assert not any(x[rows].any() for x in found for rows in margins)
    sound, wanted = [run for run in runs if run.stop > run.start and run is not runs[3]], []
    for rows in sound:
        *own, grad = (x[rows].transpose(0, 1)[None].double() for x in (*tensors, dy))
        wanted.append(
            [x[0].transpose(0, 1) for x in results(partial(exact, causal=True), own, grad)]
        )
    assert_near(
        [torch.cat([x[rows] for rows in sound]) for x in found], map(torch.cat, zip(*wanted))
    )


@HOPPER
@pytest.mark.parametrize("window", [-1, 70])
@pytest.mark.parametrize("page", [1, 16, 48, 256])
def test_pages_that_end_in_nan(device, page, window):
    lengths, offsets = [1, 127, 128, 129, 145, 300], [0, 1, 30, 158, 159, 200, 340]
    width = -(-max(lengths) // page)
    table = torch.randperm(len(lengths) * width).view(-1, width)
    q, k, v = t(offsets[-1], 2, 64), *t(2, table.numel(), page, 1, 64)
    for pages, length in zip(table, lengths):
        slots = torch.arange(length, width * page)
        k[pages[slots // page], slots % page] = v[pages[slots // page], slots % page] = torch.nan
    given = q, torch.tensor(offsets), k, v, table, torch.tensor(lengths)
    found = bt.paged_attention(*(x.to(device) for x in given), window=(window, 0))
    wide = (x.double() if x.is_floating_point() else x for x in given)
    assert_near(found, attention_prefill.paged_attention(*wide, window=(window, 0)))


@KERNELS
@pytest.mark.parametrize("causal", [False, True])
def test_a_sequence_has_the_same_bits_in_any_batch(device, causal):
    lengths = [40, 200, 300] + [1500] * 9 * (device != "cpu")
    *tensors, dy = (t(sum(lengths), heads, 64).to(device) for heads in (4, 2, 2, 4))

    def attend(rows, lengths):
        offsets, most = torch.tensor([0, *accumulate(lengths)], device=device), max(lengths)
        options = {"window_size": (-1, causal - 1), "enable_gqa": True, "prefer": INVARIANT}
        return results(
            lambda *qkv: bt.varlen_attn(*qkv, offsets, offsets, most, most, **options),
            [x[rows] for x in tensors],
            dy[rows],
        )

    together = attend(slice(None), lengths)
    for first, end in [*pairwise([0, *accumulate(lengths)])][:4]:
        for alone, among in zip(attend(slice(first, end), [end - first]), together):
            assert torch.equal(alone, among[first:end])
    *own, grad = (x[40:240].cpu().transpose(0, 1)[None].double() for x in (*tensors, dy))
    wanted = results(partial(exact, causal=causal), own, grad)
    assert_near([x[40:240].transpose(0, 1)[None] for x in together], wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128, 256])
def test_ordered_gradients_repeat(size):
    tensors = [x.cuda() for x in operands(2100, 2100, size, heads=8, key_heads=2, batch=2)]
    attend, dy = partial(bt.scaled_dot_product_attention, enable_gqa=True), t(2, 8, 2100, size)
    first, *others = (results(partial(attend, prefer=ORDERED), tensors, dy) for _ in range(3))
    assert all(torch.equal(x, y) for other in others for x, y in zip(first, other))
    plain = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    wanted = [x.cpu() for x in results(plain, [x.double() for x in tensors], dy)]
    assert_near(first, wanted)
    assert_near(results(partial(attend, prefer=OWN), tensors, dy), wanted)


@pytest.mark.parametrize("backend", ["simulator"])
@pytest.mark.parametrize(
    ("queries", "keys", "size", "step"),
    [(70, 224, 64, 112), (70, 528, 128, 176), (97, 194, 192, 96), (97, 162, 256, 80)],
)
def test_lengths_across_the_odd_steps(device, queries, keys, size, step):
    lengths = torch.tensor([step - 1, step, step + 1, 2 * step - 1, 2 * step])
    tensors = operands(queries, keys, size, batch=len(lengths))
    check(device, tensors, backward=size > 128, lengths=lengths)


@pytest.mark.parametrize("backend", ["simulator"])
def test_no_sequences_and_no_pages(device):
    q, pages = t(200, 1, 64), t(2, 16, 1, 64)
    offsets = torch.tensor([0])
    assert not bt.varlen_attn(q, q, q, offsets, offsets, 0, 0).any()
    table, lengths = torch.zeros(1, 0, dtype=torch.int64), torch.tensor([0])
    output, lse = bt.paged_attention(q, torch.tensor([0, 200]), pages, pages, table, lengths)
    assert not output.any() and lse.isneginf().all()
