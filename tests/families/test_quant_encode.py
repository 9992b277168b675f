"""gguf_quantize, against the gguf package's encoders and decoders."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

import baracuda_core as bc
from baracuda_core.families.quant.encode import on_host

EXACT = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
SEARCHED = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
EVERY = [*EXACT, "Q8_1", *SEARCHED, "Q8_K"]
Q8_1 = np.dtype([("d", "f2"), ("s", "f2"), ("q", "i1", 32)])
Q8_K = np.dtype([("d", "f4"), ("q", "i1", 256), ("sums", "i2", 16)])


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def awkward():
    """Rows of every scale, ties, constants, and peaks of both signs."""
    x = normal(19, 256)
    x[:7] *= np.float32([1e-41, 1e-20, 1e-5, 1e-3, 0.02, 30, 3e3])[:, None]
    x[7], x[8], x[9] = 0, 2.5, -2.5
    x[10] = np.tile(np.r_[127, np.arange(31) - 15.5], 8)
    x[11] = np.tile(np.r_[-8, 8, np.arange(30) / 2 - 7], 8)
    x[12], x[13], x[14] = -x[11], np.abs(x[13]) + 3, -np.abs(x[14]) - 3
    x[15, ::37] *= 50
    x[16, 32:] = 0
    return x


def encoded(x, format, device):
    return bc.ops.gguf_quantize(bc.asarray(x, device=device), format).numpy()


@np.errstate(all="ignore")
def decoded(blocks, format):
    if format in ("Q8_1", "Q8_K"):
        fields = blocks.view(Q8_1 if format == "Q8_1" else Q8_K)
        return (fields["d"].astype("f4")[..., None] * fields["q"]).reshape(len(blocks), -1)
    return quants.dequantize(blocks, GGMLQuantizationType[format])


@np.errstate(all="ignore")
def theirs(x, format):
    return quants.quantize(x, GGMLQuantizationType[format])


def rms(error):
    return np.sqrt(np.mean(np.square(error, dtype="f8"), -1))


@pytest.mark.parametrize("format", EXACT)
def test_bytes_are_the_gguf_packages(device, format):
    x = awkward()[1:]
    np.testing.assert_array_equal(encoded(x, format, device), theirs(x, format))


def test_q8_1_is_q8_0_with_a_sum(device):
    x = awkward()[1:]
    blocks, plain = encoded(x, "Q8_1", device), theirs(x, "Q8_0").reshape(-1, 34)
    assert blocks.shape == (len(x), 8 * 36)
    np.testing.assert_array_equal(np.delete(blocks.reshape(-1, 36), [2, 3], 1), plain)
    fields, d = blocks.view(Q8_1), np.abs(x).reshape(len(x), 8, 32).max(-1) / np.float32(127)
    np.testing.assert_array_equal(fields["s"], (fields["q"].sum(-1).astype("f4") * d).astype("f2"))


def test_q8_k_is_within_half_a_step_and_sums_its_codes(device):
    x = awkward()[1:]
    blocks = encoded(x, "Q8_K", device)
    fields, step = blocks.view(Q8_K)[:, 0], np.abs(x).max(1) / 127
    np.testing.assert_allclose(np.abs(fields["d"]), step, rtol=1e-6)
    assert (np.abs(decoded(blocks, "Q8_K") - x).max(1) <= 0.5001 * step).all()
    np.testing.assert_array_equal(fields["sums"], fields["q"].reshape(-1, 16, 16).sum(-1))


@pytest.mark.parametrize("scale", [0.02, 1])
@pytest.mark.parametrize("bits", [4, 5])
def test_k_formats_beat_the_plain_ones_of_their_size(device, bits, scale):
    x = normal(8, 1024) * np.float32(scale)
    ours = rms((decoded(encoded(x, f"Q{bits}_K", device), f"Q{bits}_K") - x).ravel())
    assert ours < 0.9 * rms((decoded(theirs(x, f"Q{bits}_0"), f"Q{bits}_0") - x).ravel())


@pytest.mark.parametrize("format", SEARCHED)
def test_k_formats_beat_the_best_fixed_grid(device, format):
    x, top = normal(32 * 256), 2 ** int(format[1]) - 1
    steps = np.linspace(2, 8, 121)[:, None] / top
    grids = (np.clip(np.rint(x / steps + top / 2), 0, top) - top / 2) * steps
    assert rms(decoded(encoded(x, format, device), format) - x) < 0.9 * rms(grids - x).min()


@pytest.mark.parametrize("format", SEARCHED)
def test_k_formats_on_awkward_rows(device, format):
    x = awkward()
    back = decoded(encoded(x, format, device), format)
    half_step = np.abs(x).max(1) / (2 ** int(format[1]) - 1)
    assert (rms(back - x) <= half_step + 2**-24).all()
    np.testing.assert_allclose(back[7:10], x[7:10], rtol=1e-3)


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("format", EVERY)
def test_the_kernel_writes_the_hosts_bytes(backend, device, format):
    x = np.concatenate([awkward(), normal(4001 if backend == "cuda" else 4, 256)])
    x[-1, 5], x[-2, 200], x[-3] = np.nan, -np.inf, x[-3] * 1e9
    assert np.argwhere(encoded(x, format, device) != on_host(x, format))[:20].tolist() == []


@pytest.mark.parametrize("format", EVERY)
def test_what_cannot_be_held_does_not_decode_as_a_number(device, format):
    x = normal(5, 256)
    x[0, 3], x[1, 3], x[2, 3], x[3, 3] = np.nan, np.inf, -np.inf, 1e30
    back = decoded(encoded(x, format, device), format)
    assert np.isnan(back[:3, :32]).all()
    assert format == "Q8_K" or not np.isfinite(back[3, 3])
    assert np.isfinite(back[4]).all()


@pytest.mark.parametrize("format", ["Q4_0", "Q4_K"])
def test_a_strided_tensor_is_quantised_as_a_dense_one(device, format):
    x = normal(256, 3)
    strided = bc.ops.permute(bc.asarray(x, device=device), (1, 0))
    np.testing.assert_array_equal(
        bc.ops.gguf_quantize(strided, format).numpy(), encoded(x.T.copy(), format, device)
    )


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"gguf_quantize: 'format' is 'IQ2_S'; it must be 'Q4_0'"):
        bc.ops.gguf_quantize(normal(256), "IQ2_S")
    with pytest.raises(ValueError, match=r"\(2, 288\); .* multiple of 256, for Q4_K"):
        bc.ops.gguf_quantize(normal(2, 288), "Q4_K")
    with pytest.raises(ValueError, match=r"shape \(\)"):
        bc.ops.gguf_quantize(normal(), "Q8_0")
    with pytest.raises(TypeError, match="int32"):
        bc.ops.gguf_quantize(np.zeros(32, "i4"), "Q8_0")
