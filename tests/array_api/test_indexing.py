"""Indexing and assignment against NumPy's, on tensors and in fused functions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import baracuda_core as bc
import baracuda_torch as bt

X = np.arange(120, dtype="float32").reshape(4, 5, 6)
ROWS, COLUMNS = np.array([3, -4, 1]), np.array([[0], [-1]])
INDICES = [
    np.s_[2],
    np.s_[-1, ..., None, 1::2],
    np.s_[::-1, 3:0:-2, -100:100],
    np.s_[3:1],
    np.s_[()],
    np.s_[ROWS],
    np.s_[:, ROWS.astype("int8"), COLUMNS],
    np.s_[ROWS, ::-1, COLUMNS],
    np.s_[1, :, ROWS],
    np.s_[:, 1, ..., ROWS],
    np.s_[:, np.array(2, "uint16")],
    np.s_[X % 7 < 3],
    np.s_[X[..., 0] % 4 == 0],
    np.s_[1:, X[0] % 3 == 0],
    np.s_[np.array([True, False, True, True]), :, ROWS],
    np.s_[X[..., 0] < 0],
    np.s_[np.zeros((4, 0), bool)],
    np.s_[:, np.array(True)],
    np.s_[np.array(False), 1],
    np.s_[np.array([3, 0, 1], "uint8")],
]


def on(device, index):
    items = index if type(index) is tuple else (index,)
    return tuple(bc.asarray(i, device=device) if isinstance(i, np.ndarray) else i for i in items)


def assigned(x, index, value):
    y = x.copy()
    y[index] = value
    return y


def values_for(index):
    shape = X[index].shape
    return -1, -1 - np.arange(np.prod(shape), dtype="float32").reshape(shape), np.ones(shape[-1:])


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
@pytest.mark.parametrize("wrap", [lambda f: f, bc.fuse], ids=["plain", "fused"])
def test_as_in_numpy(index, wrap, device):
    x, ours = bc.asarray(X.copy(), device=device), on(device, index)
    np.testing.assert_array_equal(wrap(lambda x, i: x[i])(x, ours).numpy(), X[index], strict=True)
    for value in values_for(index):
        given = value if type(value) is int else bc.asarray(value, device=device)
        found = wrap(assigned)(x, ours, given).numpy()
        np.testing.assert_array_equal(found, assigned(X, index, value), strict=True)
    np.testing.assert_array_equal(x.numpy(), X)


ENDS = st.none() | st.integers(-7, 7)
ITEMS = st.one_of(
    st.integers(-5, 4),
    st.builds(slice, ENDS, ENDS, st.sampled_from([None, 1, 2, -1, -3])),
    st.sampled_from([None, ..., True, False, [1, -1], [[0], [2]], [], [True, False, True, True]]),
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(ITEMS, max_size=4).map(tuple))
def test_any_index(index):
    x = bc.asarray(X.copy())
    try:
        expected = X[index]
    except IndexError:
        with pytest.raises(ValueError):
            x[index]
        return
    np.testing.assert_array_equal(x[index].numpy(), expected, strict=True)
    x[index] = -expected
    np.testing.assert_array_equal(x.numpy(), assigned(X, index, -expected))


def test_views_write_through_and_overlaps_read_the_old_values(device):
    def run(x):
        x[::-1][0, 1] = 7
        x[1:] = x[:-1]
        x[:, ::-2] *= 2
        x[x > 100] -= 50
        x.T[ROWS] += 1
        x[:, ::-1].T.reshape(3, 2, 5, 4).mT[0, 1, 2] = 3
        for row in x:
            row += row[0]
        return x

    found = run(bc.asarray(X.copy(), device=device))
    np.testing.assert_array_equal(found.numpy(), run(X.copy()))


def test_the_parts_of_a_complex_array_are_views(device):
    z = bc.asarray([1 + 2j, 3 + 4j], device=device)
    z.real[0], z[::-1].imag[0] = 5, 6
    assert z.tolist() == [5 + 2j, 3 + 6j]


def test_a_fused_function_assigns_to_its_argument(device):
    def run(x):
        x[1:, ::2] = x[:-1, ::2] * 2
        x[0] += 1
        return x.sum(axis=0)

    x, expected = bc.asarray(X.copy(), device=device), X.copy()
    np.testing.assert_array_equal(bc.fuse(run)(x).numpy(), run(expected))
    np.testing.assert_array_equal(x.numpy(), expected)


def test_in_pytorch_its_rule_holds_and_gradients_flow():
    def run(x, rows):
        y = x * 2
        y[1, :, rows] = x[2, :, rows] ** 2
        y[:, 1:3] = x[:, :2].exp()
        return y

    x, rows = torch.randn(4, 5, 6, requires_grad=True), torch.tensor([3, -4, 1])
    ours, theirs, cotangent = bt.fuse(run)(x, rows), run(x, rows), torch.randn(4, 5, 6)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, cotangent) for y in (ours, theirs)))


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_in_pytorch_uint8_is_a_mask():
    def run(x, mask):
        y = x * 2
        y[mask] = -x[mask]
        return y, x[mask]

    x, mask = torch.from_numpy(X), torch.tensor([1, 0, 0, 1], dtype=torch.uint8)
    torch.testing.assert_close(bt.fuse(run)(x, mask), run(x, mask))


def test_a_reversed_view_is_exported_as_a_copy():
    view = bc.asarray(X)[::-1]
    np.testing.assert_array_equal(torch.from_dlpack(view).numpy(), X[::-1])
    with pytest.raises(BufferError):
        view.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (4, "4 is out of range"),
        ((0, 0, 0, 0), "too many indices"),
        ((..., ...), "too many indices"),
        (1.0, "not by float"),
        ("a", "not by str"),
        (np.ones(3, bool), "mask of shape"),
        (([0, 1], [0, 5]), "5 is out of range"),
    ],
)
def test_bad_indices(index, message):
    x = bc.asarray(X.copy())
    with pytest.raises(IndexError, match=message):
        x[index]
    with pytest.raises(IndexError, match=message):
        x[index] = 0


@pytest.mark.parametrize(
    ("value", "error"),
    [(np.ones(7), ValueError), (1j, TypeError), (300.0, ValueError), (np.nan, ValueError)],
)
def test_a_bad_value_changes_nothing(value, error):
    x = bc.asarray(X.astype("int8"))
    with pytest.raises(error):
        x[0] = value
    np.testing.assert_array_equal(x.numpy(), X)
