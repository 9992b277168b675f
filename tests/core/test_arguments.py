"""Arguments that would be misread: masks, large integers, shared memory and long lists."""

import operator
import sys

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt

ops = bc.ops


@pytest.mark.parametrize("convert", [bool, int, float, complex, operator.index])
@pytest.mark.parametrize("value", [0, 3, -2.5, 0.0, np.nan, True, [1, 1], [0.0, 0.0], []])
def test_conversions_are_numpys(convert, value):
    try:
        expected = convert(np.array(value))
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            convert(bc.asarray(value))
    else:
        np.testing.assert_equal(convert(bc.asarray(value)), expected)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize(
    ("x", "other"),
    [
        (np.array([1, 2]), np.array([[1], [3]])),
        (np.array([1, 2]), [1, 3]),
        (np.array([2**24 + 1]), 2.0**24),
        (np.array([2**24 + 1]), np.array([2.0**24], "f")),
        (np.array([44], "uint8"), 300),
        (np.array([2**64 - 1, 1], "uint64"), np.array([-1, 1])),
        (np.array([2**64 - 1], "uint64"), 2**64 - 1),
        (np.array([0.1, np.nan], "f"), 0.1),
        (np.array([0.1], "f"), np.float64(0.1)),
        (np.array([2.0**70], "f"), 2**70),
        (np.array([1, 1j]), 1),
        (np.array([True, False]), 1),
        (np.array([1.0]), None),
    ],
)
def test_equality_is_numpys(x, other, compare, device):
    ours = bc.asarray(x, device=device)
    given = bc.asarray(other, device=device) if isinstance(other, np.ndarray) else other
    np.testing.assert_array_equal(compare(ours, given).numpy(), compare(x, other), strict=True)
    assert {ours: 1}[ours] == 1


@pytest.mark.parametrize(
    "call", [ops.sum, bj.sum, bc.asarray, lambda x: bc.asarray([x]), lambda x: ops.cat([x])]
)
def test_a_masked_array_is_refused(call):
    with pytest.raises(bc.ArgumentTypeError, match="masked array"):
        call(np.ma.array([1.0, 100.0], mask=[0, 1]))


CALLS_ON_A_NUMBER = [
    lambda ops, x, n: ops.add(x, n),
    lambda ops, x, n: ops.masked_fill(x, x == 0, n),
    lambda ops, x, n: ops.where(x != 0, x, n),
    lambda ops, x, n: ops.pad(x, (1, 0), value=n)[:1],
    lambda ops, x, n: ops.scatter(x, 0, x.long(), n),
    lambda ops, x, n: ops.full((1,), n, dtype=x.dtype, device=x.device),
]


@pytest.mark.parametrize("call", CALLS_ON_A_NUMBER)
def test_large_integers_are_right_or_refused(call, device):
    floats, integers = torch.zeros(1, device=device), torch.zeros(1, device=device).long()
    for n in (0, -1, 2**63, 2**64 - 1):  # the first two leave plans that the others must not take
        assert call(bt, floats, n).item() == float(n)
    call(bt, integers, -1)
    for x, n in [(floats, 2**64), (floats, -(2**63) - 1), (integers, 2**63), (integers, 2**64 - 1)]:
        with pytest.raises(bc.ArgumentValueError, match=r"64"):
            call(bt, x, n)


def test_large_integers_elsewhere():
    assert ops.add(np.zeros(1, "uint64"), 2**64 - 1).item() == 2**64 - 1
    assert bc.asarray([2**64 - 1, 1], "uint64").numpy().tolist() == [2**64 - 1, 1]
    assert bc.asarray(2**70, "float32").item() == 2.0**70
    assert ops.randint(2**64 - 1, 2**64, (), dtype="uint64", device="cpu").item() == 2**64 - 1
    for refused in (
        lambda: ops.randint(2**64, (1,), device="cpu"),
        lambda: ops.randint(5, (2**64,), device="cpu"),
        lambda: ops.sum(np.arange(3), 2**64),
        lambda: ops.roll(np.arange(3), 2**64 + 1, 0),
        lambda: ops.arange(2**63, 2**63 + 2, device="cpu"),
        lambda: ops.roll(np.arange(3), 2**63, 0),
        lambda: bc.asarray([2**63], "int64"),
        lambda: bc.asarray(2**64),
        lambda: bc.Generator(2**64),
    ):
        with pytest.raises(bc.BaracudaError):
            refused()


def test_overlapping_writes_are_refused():
    p, g, k = np.ones(8, "f"), np.ones(8, "f"), np.ones((1, 1, 1, 8), "f")
    cache = np.zeros((1, 1, 4, 8), "f")
    ops.sgd_step([p[:4], p[4:]], [g[:4], g[:4]], lr=0.0)
    for call, message in [
        (lambda: ops.sgd_step([p, p], [g, g], lr=1.0), "two tensors of 'params'"),
        (lambda: ops.sgd_step([p[:4], p[2:6]], [g[:4], g[:4]], lr=1.0), "two tensors of 'params'"),
        (lambda: ops.sgd_step([p[:4]], [p[1:5]], lr=1.0), "'params' and 'grads'"),
        (lambda: ops.kv_cache_append(k, k, cache, cache, np.array([0])), "'k_cache' and 'v_cache'"),
        (lambda: ops.split(g, 4, out=[p[:4], p[:4]]), "two tensors of 'out'"),
    ]:
        with pytest.raises(bc.ArgumentValueError, match=f"{message} share memory"):
            call()
    assert (p == 1).all() and not cache.any()


def test_interleaved_writes_are_not(device):
    both, k = torch.zeros(1, 1, 4, 2, 8, device=device), torch.ones(1, 1, 1, 8, device=device)
    bt.kv_cache_append(k, 2 * k, *both.unbind(3), torch.tensor([1], device=device))
    assert both[0, 0, :, :, 0].tolist() == [[0, 0], [1, 2], [0, 0], [0, 0]]


def test_many_interleaved_results():
    x, room = np.arange(300.0).reshape(3, 100), np.zeros((3, 100))
    columns = np.hsplit(room, 100)
    ops.split(x, 1, 1, out=columns[::-1])
    np.testing.assert_array_equal(room, x[:, ::-1])
    with pytest.raises(bc.ArgumentValueError, match="share memory"):
        ops.split(x, 1, 1, out=[*columns[1:], columns[50]])


@pytest.mark.parametrize(
    "call",
    [
        lambda parts: ops.cat(parts),
        lambda parts: ops.stack(parts),
        lambda parts: ops.split(np.zeros(2 * len(parts)), 2, out=parts),
        lambda parts: bc.vjp("cat", parts)[1](np.zeros(2 * len(parts))),
    ],
)
def test_work_is_linear_in_the_length_of_a_list(call):
    """It counts the lines that run, which the machine's load does not change."""

    def lines(count):
        parts, events = [np.zeros(2) for _ in range(count)], []

        def trace(*_):
            events.append(None)
            return trace

        sys.settrace(trace)
        try:
            call(parts)
        finally:
            sys.settrace(None)
        return len(events)

    lines(3)
    assert lines(1001) < 10.5 * lines(101)
