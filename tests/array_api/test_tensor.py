"""bc.Tensor as a Python object, against NumPy's arrays."""

import copy
import gc
import operator
import pickle
import pickletools
import weakref
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import baracuda_core as bc

DTYPES = ["bool", "int8", "uint8", "int32", "uint64", "float16", "float32", "float64", "complex64"]
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"


def same(found, expected):
    assert isinstance(found, bc.Tensor) and found.numpy().dtype == expected.dtype
    assert found.shape == expected.shape
    bound = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found.numpy(), expected, bound)


def pairs():
    for a, b in product(DTYPES, DTYPES):
        yield np.array([[1, 2, 5]], a), np.array([[1], [3]], b)
        yield np.array([1, 2, 5], a), np.array(3, b)
    for dtype, number in product(DTYPES, [True, 3, 2.5, 1j, np.float64(2), np.int16(3)]):
        yield np.array([1, 2, 5], dtype), number
        yield number, np.array([1, 2, 5], dtype)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_promote_as_numpys(name):
    function, count = getattr(operator, name), 0
    for pair in pairs():
        kind = np.result_type(*pair).kind
        # NumPy orders complex numbers, and takes bools as int8 in arithmetic that they lack.
        if name in ("lt", "le", "gt", "ge") and kind == "c":
            continue
        if name in ("floordiv", "mod", "pow", "lshift", "rshift") and kind == "b":
            continue
        ours = [bc.asarray(x) if isinstance(x, np.ndarray) else x for x in pair]
        try:
            expected = function(*pair)
        except TypeError:
            with pytest.raises((TypeError, ValueError)):
                function(*ours)
            continue
        same(function(*ours), expected)
        count += 1
    assert count > 50


def test_a_fused_function_promotes_as_the_plain_one(device):
    def run(x, n, scale):
        return x * scale + n / 3 - (n > 1) + np.float32(2) * abs(-x) ** 2 + x.mean() + n.mean()

    given = np.float32([0.1, 0.7, 3]), np.int32([1, 2, 7]), np.array(1 / 3)
    for function in run, bc.fuse(run):
        found = function(*(bc.asarray(x, device=device) for x in given))
        assert found.dtype == "float64"
        np.testing.assert_allclose(found.numpy(), run(*given), 1e-7)


def test_in_place_operators_keep_the_memory_and_the_dtype(device):
    x = bc.asarray(np.float32([[1, 2], [3, 4]]), device=device)
    view = before = x
    x += bc.asarray(np.float64([0.5, 1]), device=device)
    x **= 2
    x @= x.mT
    x //= 2
    squares = np.float32([[1.5, 3], [3.5, 5]]) ** 2
    assert x is before
    same(view, squares @ squares.T // 2)
    whole = bc.asarray([1, 2], device=device)
    with pytest.raises(TypeError):
        whole /= 2
    assert whole.tolist() == [1, 2]


def test_integers_compare_exactly_and_numbers_must_fit(device):
    large, signed = np.uint64([2**63 + 1, 5, 0]), np.int64([-1, 5, 2**63 - 1])
    x, y = (bc.asarray(a, device=device) for a in (large, signed))
    for name in "eq", "lt", "ge":
        function = getattr(operator, name)
        same(function(x, y), function(large, signed))
        same(function(y, x), function(signed, large))
        same(function(x, -1), function(large, -1))
        same(function(2**63 + 1, x), function(2**63 + 1, large))
    same(x ^ 2**63, large ^ 2**63)
    with pytest.raises(ValueError, match="300 does not fit in uint8"):
        bc.asarray(np.uint8([1])) + 300


def test_methods():
    a = np.arange(24, dtype="int16").reshape(2, 1, 3, 4) % 5
    calls = """sum() sum(2,keepdims=True) prod((0,2)) mean(-1) std(ddof=1) var(0) max(2) min()
    any(0) all() argmax(2) argmin() T mT real imag squeeze() reshape(6,4) reshape((-1,)) copy()
    transpose(2,0,1,3) clip(1,3) astype("float32") conj() T.ravel() flatten()"""
    for call in calls.split():
        same(eval(f"bc.asarray(a).{call}"), eval(f"a.{call}"))
    x = bc.asarray(a)
    assert len(x) == 2 and [row.tolist() for row in x] == a.tolist() and 4 in x and 5 not in x
    assert f"{x.mean():.2f}" == f"{a.mean():.2f}"
    with pytest.raises(TypeError):
        iter(x.sum())


def test_numpys_functions_give_numpys_arrays():
    a = np.arange(6.0).reshape(2, 3)
    for function in np.sum, np.mean, np.transpose, np.exp, np.argmax, np.real, np.stack, a.__add__:
        found, expected = function(bc.asarray(a)), function(a)
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected)


def test_repr(device):
    x = bc.asarray(np.float32([[1, 2.5], [3, 4]]), device=device)
    assert repr(x) == f"Tensor([[1. , 2.5],\n        [3. , 4. ]], dtype=float32, device='{device}')"
    assert repr(x[0, 1].astype("bfloat16")) == f"Tensor(2.5, dtype=bfloat16, device='{device}')"
    assert "[], shape=(0, 2)" in repr(x[:0])
    large = np.arange(6000).reshape(2, 30, 100)
    values = np.array2string(large, separator=", ", prefix="Tensor(")
    assert repr(bc.asarray(large, device=device)).startswith(f"Tensor({values}, shape=(2, 30, 100)")


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))]


@pytest.mark.parametrize("copied", COPIES)
@pytest.mark.parametrize("dtype", ["int8", "complex64", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_copies_own_their_memory(copied, dtype, device):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    values.flags.writeable = False
    x = bc.asarray(values, device=device)[:, ::-1]
    twin = copied(x)
    assert twin.dtype is x.dtype and twin.device == device
    np.testing.assert_array_equal(twin.numpy(), values[:, ::-1])
    twin[...] = 0
    np.testing.assert_array_equal(x.numpy(), values[:, ::-1])


@pytest.mark.parametrize("copied", COPIES)
def test_a_copied_generator_goes_on_from_the_same_place(copied, device):
    def draw(generator):
        return bc.ops.uniform(4, device=device, generator=generator).tolist()

    generator = bc.Generator(7)
    first = draw(generator)
    twin = copied(copied(generator))
    assert draw(twin) == draw(generator) != first
    assert draw(twin) == draw(generator)


def test_pickles_name_only_public_paths():
    values = np.linspace(-1, 1, 64, dtype="float32").reshape(2, 32)
    weight = bc.QuantTensor(bc.ops.gguf_quantize(values, "Q8_0"), "Q8_0")
    stored = pickle.dumps([weight, bc.Generator(1)])
    words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
    assert {word for word in words if "baracuda" in word} == {"baracuda_core"}
    np.testing.assert_allclose(pickle.loads(stored)[0].dequantize().numpy(), values, atol=0.005)


def test_weak_references():
    x = bc.ops.zeros(3)
    reference = weakref.ref(x)
    assert reference() is x
    del x
    gc.collect()
    assert reference() is None


def test_a_host_tensor_has_no_cuda_array_interface():
    assert not hasattr(bc.asarray([1.0]), "__cuda_array_interface__")


@pytest.mark.gpu
def test_cuda_array_interface():
    import torch

    class Only:
        def __init__(self, x):
            self.x, self.__cuda_array_interface__ = x, x.__cuda_array_interface__

    values = np.arange(24, dtype="float32").reshape(4, 6)
    x = bc.asarray(values, device="cuda")
    for index in np.s_[:], np.s_[1:, ::2]:
        seen = torch.as_tensor(Only(x[index]), device="cuda")
        assert seen.data_ptr() == x[index].data_ptr
        np.testing.assert_array_equal(seen.cpu(), values[index])
    assert not hasattr(x.astype("bfloat16"), "__cuda_array_interface__")
