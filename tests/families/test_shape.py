"""What the harness cannot see of the shape family: sharing, layouts, launches, errors and size."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Launch
from baracuda_core.catalog import find
from baracuda_core.planning.blueprint import Blueprint, Seen
from conformance.check import check
from conformance.runners import moved
from conformance.samples import call

X = torch.arange(24.0).view(4, 6)


def host(tensor):
    return torch.from_dlpack(tensor).cpu()


def launches(name, *args):
    op = find(name)
    values, backend = op.arguments(*args), AbsentGpu(TYPICAL["sm_90a"])
    blueprint = Blueprint(op, values, lambda spec: Seen(Ref.copied(spec)), backend=backend)
    return sum(isinstance(step, Launch) for step in blueprint.builder.steps)


@pytest.mark.parametrize("front", [bc.ops, bt], ids=["core", "torch"])
def test_lists_of_views_share_memory(front):
    x, y = X.clone(), torch.arange(3.0)
    pieces, grids = front.split(x, [1, 5], 1), front.meshgrid([x[0], y], indexing="xy")
    x += 1
    y += 1
    expected = *x.split([1, 5], 1), *torch.meshgrid(x[0], y, indexing="xy")
    for ours, theirs in zip((*pieces, *grids), expected, strict=True):
        assert torch.equal(host(ours), theirs)


VIEWS = {
    "slice": (X, 1, 1, None, 2),
    "select": (X, 1, -2),
    "narrow": (X, 1, torch.tensor(2), 3),
    "movedim": (X, 0, 1),
    "flatten": (X,),
    "ravel": (X,),
    "unflatten": (X.T, 0, (2, -1)),
    "unbind": (X, 1),
    "tensor_split": (X, torch.tensor([4, 1]), 1),
    "hsplit": (X, 3),
    "atleast_3d": (X, X[0]),
    "broadcast_tensors": (X, X[0]),
    "view_as_complex": (X.view(4, 3, 2)[:, 1:],),
    "view_as_real": (X.view(torch.complex64).T,),
}


@pytest.mark.parametrize("front", [bc.ops, bt], ids=["core", "torch"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_are_pytorchs(name, front):
    def places(made):
        return [(x.data_ptr(), x.shape, x.dtype) for x in map(host, tree_leaves(made)) if x.numel()]

    reference = getattr(torch, name, torch.ops.aten.slice)
    assert places(getattr(front, name)(*VIEWS[name])) == places(reference(*VIEWS[name]))


@pytest.mark.parametrize("pairs", [X[:2].T, X.flatten()[1:7].view(3, 2), X[:, :2].half()])
def test_pairs_that_are_no_complex_numbers_are_copied(pairs, device):
    made = bc.ops.view_as_complex(moved(pairs, device))
    assert torch.equal(host(made), torch.complex(*pairs.float().unbind(-1)))


@pytest.mark.parametrize("order", ["preserve_format", "contiguous_format", "channels_last"])
def test_like_tensors_lie_as_pytorchs(order):
    x = torch.ones(2, 3, 4, 5, requires_grad=True).permute(3, 0, 2, 1)
    for name, *args in ("clone",), ("empty_like",), ("zeros_like",), ("full_like", 2):
        expected = getattr(torch, name)(x, *args, memory_format=getattr(torch, order))
        function = getattr(bt, name)
        for given in order, getattr(torch, order):
            made = function(x, *args, memory_format=given)
            assert (made.stride(), made.requires_grad) == (expected.stride(), name == "clone")
        assert bt.fuse(function)(x, *args).requires_grad == (name == "clone")


def test_empty_is_written_only_to_be_deterministic():
    assert launches("empty_like", bc.Spec((64, 64))) == 0
    assert not bt.empty(300, prefer=bc.Preference(deterministic=True)).any()


def test_a_strided_slice_fuses_both_ways():
    def gated(x):
        return bc.ops.slice(x * 2, 1, 0, None, 2) * bc.ops.slice(x, 1, 1, None, 2)

    assert str(bc.fuse(gated).explain(bc.Spec((64, 64)), arch="sm_90a")).count(": 1 launch") == 2


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_indices_of_every_small_triangle(name):
    for sizes in (*itertools.product(range(4), range(4), range(-4, 5)), (2100, 2000, -3)):
        assert torch.equal(getattr(bt, name)(*sizes), getattr(torch, name)(*sizes))


def test_block_diag_promotes():
    assert_close(bt.block_diag(X.int(), X.half()), torch.block_diag(X.int(), X.half()))


def test_combinations_of_nearly_all_elements():
    """C(70, 35), which lies between, is past int64."""
    expected = [*map(list, itertools.combinations(range(70), 69))]
    assert bt.combinations(torch.arange(70), 69).tolist() == expected


def test_split_into_its_own_input(device):
    x = X.to(device, copy=True)
    bc.ops.chunk(x, 2, out=[x[2:], x[:2]])
    assert torch.equal(x.cpu(), X.roll(2, 0))


def test_cat_keeps_channels_last_as_pytorch_does():
    plain = torch.zeros(2, 3, 4, 5)
    last = plain.contiguous(memory_format=torch.channels_last)
    for parts in itertools.product([plain, last, last[:, 1:]], repeat=2):
        assert bt.cat(parts, 1).stride() == torch.cat(parts, 1).stride()


def test_joining_many_tensors_takes_few_launches():
    assert launches("cat", [bc.Spec((n + 1, 3)) for n in range(128)]) == 2
    assert launches("stack", [bc.Spec((1024, 1024))] * 64, 1) == 1


def test_cat_of_uneven_parts_over_several_rounds(device, monkeypatch):
    monkeypatch.setattr("baracuda_core.families.shape.copy_many._BLOCKS_A_ROUND", 5)
    parts = [torch.randn(37, n) for n in (1200, 4, 400, 1601, 8)]
    assert torch.equal(host(bc.ops.cat([x.to(device) for x in parts], 1)), torch.cat(parts, 1))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("widths", [(3, 1, 7), (16, 48), (6, 2, 12), (128, 127), (1, 2) * 9])
def test_cat_along_a_short_last_axis(device, dtype, widths):
    whole = [torch.randint(100, (3, 141, n + 16)).to(dtype) for n in widths]
    parts = [x.to(device)[..., 16:] for x in whole]
    parts[0] = parts[0].contiguous()
    assert torch.equal(host(bc.ops.cat(parts, -1)), torch.cat(parts, -1).cpu())


def test_cat_into_columns_leaves_the_others(device):
    out = torch.zeros(4, 16, device=device)
    bc.ops.cat([X.to(device)] * 2, 1, out=out[:, :12])
    assert torch.equal(out.cpu(), F.pad(X.repeat(1, 2), (0, 4)))


def test_short_rows_take_one_launch_whatever_their_alignment():
    assert launches("cat", [bc.Spec((2**20, n)) for n in (8, 2, 1, 5)], 1) == 1


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_every_pad_of_a_short_axis(mode, device):
    for pad in itertools.product(range(-2, 4), repeat=2):
        if sum(pad) > -4 and (mode != "circular" or max(pad) <= 4 + min(*pad, 0)):
            check(find("pad"), call(torch.randn(1, 2, 4), pad, mode), device=device)


def test_tril_drops_what_is_not_finite(device):
    x = torch.full((3, 8), torch.nan, device=device)
    assert torch.equal(host(bc.ops.tril(x)).isnan(), torch.ones(3, 8).tril().bool())


def test_updates_in_place_write_only_their_box(device):
    update, x = -torch.ones(2, 4), X.to(device, copy=True)
    bc.ops.dynamic_update_slice(x, update.to(device), [1, 9], out=x)
    bc.ops.slice_scatter(x, torch.zeros(2, 6, device=device), 0, step=3, out=x)
    expected = X.clone()
    expected[1:3, 2:], expected[::3] = update, 0
    assert torch.equal(x.cpu(), expected)


def test_an_update_in_place_is_one_launch():
    op, cache = find("dynamic_update_slice"), bc.Spec((64, 4096, 128))
    values = op.arguments(cache, bc.Spec((64, 1, 128)), [0, bc.Spec((), "int32"), 0])
    seen = iter([(), (), (), (0,)])
    blueprint = Blueprint(
        op,
        values,
        lambda spec: Seen(Ref.copied(spec), same=next(seen)),
        out=cache,
        backend=AbsentGpu(TYPICAL["sm_90a"]),
    )
    assert [step.kernel.template for step in blueprint.builder.steps] == ["move_box"]


@pytest.mark.parametrize(("repeats", "size"), [([2, -1, 2], 3), ([1, 1, 1], 5), ([4, 4, 4], 5)])
def test_bad_counts_are_reported(repeats, size, device):
    x, repeats = torch.ones(3, device=device), torch.tensor(repeats, device=device)
    with pytest.raises(ValueError, match="'repeats'"):
        bc.ops.repeat_interleave(x, repeats, output_size=size)
        bc.synchronize()


def test_arange_counts_past_float32s_integers(device):
    ours = host(bc.ops.arange(0.0, 3e9, 3.0e6 + 1, device=device))
    assert np.array_equal(ours, np.arange(0, 3e9, 3.0e6 + 1).astype(np.float32))


@pytest.mark.parametrize(
    ("name", "args", "named"),
    [
        ("zeros", [(2, -1)], "size"),
        ("eye", [2, -1], "m"),
        ("arange", [0, 5, 0], "step"),
        ("arange", [0, 5, -1], "step"),
        ("arange", [float("inf")], "end"),
        ("linspace", [0, 1, -1], "steps"),
        ("stack", [[X, X.T]], "tensors"),
        ("split", [X, [1, 2]], "split_size_or_sections"),
        ("split", [X, 0], "split_size_or_sections"),
        ("chunk", [X, 0], "chunks"),
        ("meshgrid", [[X]], "tensors"),
        ("flip", [X, (0, -2)], "dims"),
        ("roll", [X, (1, 2), 0], "shifts"),
        ("tile", [X, (-1,)], "dims"),
        ("tril", [X[0]], "input"),
        ("diag", [X[None]], "input"),
        ("diagonal", [X, 0, 1, -1], "dim1"),
        ("pad", [X, (1,)], "pad"),
        ("pad", [X, (6, 0), "reflect"], "pad"),
        ("pad", [X, (7, 0), "circular"], "pad"),
        ("pad", [X, (-4, -3)], "pad"),
        ("pad", [X, (1, 1), "edge"], "mode"),
        ("pad", [X, (1, 1), "reflect", 2.0], "value"),
        ("repeat_interleave", [X, -1], "repeats"),
        ("repeat_interleave", [X, torch.tensor([1, 2]), 0], "repeats"),
        ("unfold_copy", [X, 0, 5, 1], "size"),
        ("slice", [X, 0, None, None, -1], "step"),
        ("slice_scatter", [X, X, 0, 1], "src"),
        ("select_scatter", [X, X, 0, 1], "src"),
        ("diagonal_scatter", [X, X[0]], "src"),
        ("movedim", [X, (0, 1), 0], "destination"),
        ("flatten", [X, 1, 0], "start_dim"),
        ("unflatten", [X, 0, (3, -1)], "sizes"),
        ("tensor_split", [X, 0], "indices_or_sections"),
        ("vsplit", [X, 3], "indices_or_sections"),
        ("dsplit", [X, 1], "input"),
        ("view_as_complex", [X], "input"),
        ("vstack", [[X, X.T]], "tensors"),
        ("block_diag", [X[None]], "tensors"),
        ("cartesian_prod", [X], "tensors"),
        ("combinations", [X[0], -1], "r"),
        ("fliplr", [X[0]], "input"),
        ("rot90", [X, 1, (0,)], "dims"),
        ("diag_embed", [X, 0, 1, 1], "dim1"),
        ("tril_indices", [2, -1], "col"),
        ("unravel_index", [X.int(), (2, 0)], "shape"),
        ("broadcasted_iota", ["int32", (2,), 1], "dimension"),
        ("dynamic_slice", [X, [0, 0], (5, 1)], "slice_sizes"),
        ("dynamic_slice_in_dim", [X, 0, 5], "slice_size"),
        ("dynamic_update_slice", [X, X.T, [0, 0]], "update"),
        ("dynamic_update_slice", [X, X, [0]], "start_indices"),
    ],
)
def test_bad_arguments_are_named(name, args, named):
    with pytest.raises(ValueError, match=f"^{name}: .*'{named}'"):
        getattr(bc.ops, name)(*args)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x: ops.flip(x, (0, 1)),
        lambda ops, x: ops.roll(x, (1, 3), (0, 1)),
        lambda ops, x: ops.tril(x, -40000),
        lambda ops, x: ops.cat([x, x[:3]]),
        lambda ops, x: (F if ops is torch else ops).pad(x, (1, 2, 3, 4)),
    ],
    ids=["flip", "roll", "tril", "cat", "pad"],
)
def test_more_than_2_to_the_31_elements(function):
    x = torch.randint(256, (65537, 32768), dtype=torch.uint8, device="cuda")
    assert torch.equal(function(bt, x), function(torch, x))


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["zeros_like", "empty_like", "randn_like"])
def test_a_like_tensor_on_another_device(name, real):
    with nullcontext() if real else FakeTensorMode():
        x = torch.ones(3, 4, 5).permute(1, 2, 0)
        there = getattr(bt, name)(x, device="cuda")
        back = bt.full_like(there, 2, device="cpu")
    assert there.is_cuda and not back.is_cuda and there.stride() == back.stride() == x.stride()
    assert not real or back.eq(2).all()
