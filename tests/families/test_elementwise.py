"""Elementwise ops: promotion, integers, bad arguments and large tensors."""

import math
import operator

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt

INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]


@pytest.mark.parametrize("name", ["eq", "lt", "ge", "remainder"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_to_the_tensors_dtype(name, dtype, device):
    x = torch.tensor([0.0999, 0.1, 0.1005, 0.2, 7], dtype=dtype)
    assert torch.equal(getattr(bt, name)(x.to(device), 0.1).cpu(), getattr(torch, name)(x, 0.1))


def test_a_tensor_is_rounded_to_the_promoted_dtype(device):
    x, n = torch.tensor([256.0, 256.0], dtype=torch.bfloat16), torch.tensor([257, 258])
    assert bt.eq(x.to(device), n.to(device)).tolist() == torch.eq(x, n).tolist() == [True, False]


def test_clamp_passes_the_gradient_at_a_rounded_bound(device):
    x = torch.tensor([0.05, 0.1, 0.2], dtype=torch.bfloat16, device=device, requires_grad=True)
    bt.clamp(x, max=0.1).backward(torch.ones_like(x))
    assert x.grad.tolist() == [1, 1, 0]


def test_a_large_integer_is_compared_whole(device):
    x = torch.tensor([2**53, 2**53 + 1], device=device)
    assert bt.eq(x, 2**53 + 1).tolist() == [False, True]


def pairs(dtype, device, more=()):
    info = torch.iinfo(dtype)
    values = [v for v in (info.min, -7, -2, -1, 0, 1, 2, 7, info.max, *more) if v >= info.min]
    return torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2).T.contiguous().to(device)


def wrapped(value, dtype):
    info = torch.iinfo(dtype)
    return (value - info.min) % 2**info.bits + info.min


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_never_traps(dtype, device):
    a, b = pairs(dtype, device)
    for actual, exact in (
        (bt.floor_divide(a, b), operator.floordiv),
        (bt.remainder(a, b), operator.mod),
        (bt.div(a, b, rounding_mode="trunc"), truncated),
        (bt.fmod(a, b), lambda x, y: x - y * truncated(x, y)),
    ):
        expected = [wrapped(exact(x, y), dtype) if y else 0 for x, y in zip(a.tolist(), b.tolist())]
        assert actual.tolist() == expected


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_count(dtype, device):
    bits = torch.iinfo(dtype).bits
    a, b = pairs(dtype, device, (bits - 1, bits, bits + 1))
    given = [(x, n if 0 <= n < bits else bits) for x, n in zip(a.tolist(), b.tolist())]
    assert bt.bitwise_left_shift(a, b).tolist() == [wrapped(x << n, dtype) for x, n in given]
    assert bt.bitwise_right_shift(a, b).tolist() == [x >> n for x, n in given]
    logical = [wrapped(x % 2**bits >> n, dtype) for x, n in given]
    assert bt.shift_right_logical(a, b).tolist() == logical


@pytest.mark.parametrize("dtype", INTEGERS)
def test_common_divisors_and_multiples(dtype, device):
    a, b = pairs(dtype, device, (12, -18, 126))
    given = [*zip(a.tolist(), b.tolist())]
    assert bt.gcd(a, b).tolist() == [wrapped(math.gcd(*pair), dtype) for pair in given]
    for found, pair in zip(bt.lcm(a, b).tolist(), given):
        assert found == math.lcm(*pair) or math.lcm(*pair) > torch.iinfo(dtype).max


def test_what_changes_nothing_is_no_copy(device):
    x = torch.ones(2, 3, device=device).T
    assert bt.conj(x) is x and bt.positive(x) is x


def test_polar_has_the_gradient_of_a_radius_that_is_not_positive(device):
    radius = torch.tensor([-2.0, 0.0], device=device, requires_grad=True)
    bt.polar(radius, torch.zeros_like(radius)).real.sum().backward()
    assert radius.grad.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap_and_truncate(dtype, device):
    a, b = pairs(dtype, device)
    modulus = 2 ** torch.iinfo(dtype).bits
    assert bt.pow(a, b).tolist() == [
        wrapped(pow(x, abs(n), modulus), dtype) if n >= 0 or abs(x) == 1 else 0
        for x, n in zip(a.tolist(), b.tolist())
    ]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_counts(dtype, device):
    bits, (x, _) = torch.iinfo(dtype).bits, pairs(dtype, device)
    patterns = [value % 2**bits for value in x.tolist()]
    assert bt.population_count(x).tolist() == [value.bit_count() for value in patterns]
    assert bt.clz(x).tolist() == [bits - value.bit_length() for value in patterns]


def test_the_first_integer_takes_the_low_bits(device):
    nibbles = torch.tensor([1, 2, -1, -8, 7], dtype=torch.int8, device=device)
    packed = bt.pack_bits(nibbles, 4)
    assert packed.tolist() == [0x21, 0x8F, 0x07]
    assert bt.unpack_bits(packed, 4).tolist() == [1, 2, 15, 8, 7, 0]
    assert bt.unpack_bits(packed, 4, True, count=5).tolist() == nibbles.tolist()
    flags = torch.tensor([1, 0, 0, 0, 0, 0, 1, 0, 1], dtype=torch.bool, device=device)
    assert bt.pack_bits(flags, 1).tolist() == [0x41, 0x01]


def test_inplace_keeps_the_gradient(device):
    x = torch.tensor([-1.0, 2.0], device=device, requires_grad=True)
    y = x * 1
    assert bt.leaky_relu(y, 0.25, inplace=True) is y
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-0.25, 2], [0.25, 1])


X, N = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "error", "argument"),
    [
        (lambda: bt.gelu(X, approximate="erf"), ValueError, "approximate"),
        (lambda: bt.geglu(X, 0, "erf"), ValueError, "approximate"),
        (lambda: bt.div(X, X, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda: bt.div(X, 1j, rounding_mode="floor"), TypeError, "rounding_mode"),
        (lambda: bt.clamp(X), ValueError, "min"),
        (lambda: bt.hardtanh(X, 1, -1), ValueError, "min_val"),
        (lambda: bt.softshrink(X, -1), ValueError, "lambd"),
        (lambda: bt.where(X, X, X), TypeError, "condition"),
        (lambda: bt.round(N, decimals=-1), TypeError, "decimals"),
        (lambda: bt.integer_pow(N, -1), ValueError, "y"),
        (lambda: bt.sub(N, N, alpha=0.5), TypeError, "alpha"),
        (lambda: bt.bitwise_and(N, X), TypeError, "other"),
        (lambda: bt.lt(X, 1j), TypeError, "other"),
        (lambda: bt.hypot(X, X.T), ValueError, "other"),
        (lambda: bt.celu(X, 0), ValueError, "alpha"),
        (lambda: bt.isclose(X, N), TypeError, "other"),
        (lambda: bt.isclose(X, X, -1), ValueError, "rtol"),
        (lambda: bt.positive(X.bool()), TypeError, "input"),
        (lambda: bt.polygamma(-1, X), ValueError, "n"),
        (lambda: bt.mvlgamma(X, 0), ValueError, "p"),
        (lambda: bt.reduce_precision(X, 0, 3), ValueError, "exponent_bits"),
        (lambda: bt.bitcast_convert_type(X, torch.int64), ValueError, "operand"),
        (lambda: bt.bitcast_convert_type(X, torch.bool), TypeError, "new_dtype"),
        (lambda: bt.swiglu(X), ValueError, "dim"),
        (lambda: bt.glu(X, 2), IndexError, "dim"),
        (lambda: bt.glu(X[0, 0]), ValueError, "input"),
        (lambda: bt.prelu(X, X[:, 0]), ValueError, "weight"),
        (lambda: bt.prelu(X, X[0].double()), TypeError, "weight"),
        (lambda: bt.pack_bits(N, 3), ValueError, "bits"),
        (lambda: bt.pack_bits(N[0, 0], 4), ValueError, "x"),
        (lambda: bt.unpack_bits(N.byte()[0, 0], 4), ValueError, "x"),
        (lambda: bt.unpack_bits(N.byte(), 4, count=7), ValueError, "count"),
    ],
)
def test_a_bad_argument_is_named(call, error, argument):
    with pytest.raises(error, match=f"'{argument}'") as caught:
        call()
    assert isinstance(caught.value, bc.BaracudaError)


@pytest.mark.gpu
def test_a_map_past_2_to_the_31():
    ones = torch.ones(65537, 32768, dtype=torch.bfloat16, device="cuda")
    low, high = bt.silu_mul(ones, ones).aminmax()
    assert low.item() == high.item() == pytest.approx(0.7305, abs=1e-4)

    ones[-1, -1] = 0
    gated = bt.swiglu(ones)
    assert gated[-1, -2:].tolist() == [low.item(), 0]
    assert gated[:-1].min() == low


@pytest.mark.parametrize("width", [513, 519, 1027])
def test_long_rows_that_start_inside_a_pack(device, width):
    x, row = torch.randn(9, width).bfloat16(), torch.randn(width).bfloat16()
    assert torch.equal(bt.mul(x.to(device), row.to(device)).cpu(), x * row)
