"""What the harness cannot check of packed weights: every format, every schedule, and bad input."""

import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from baracuda_core.families.quant import many_rows, products, schedule
from baracuda_core.families.quant.gguf_blocks import BLOCKS
from baracuda_core.schedules.product.tiling import Tiling
from conformance.check import check
from conformance.samples import call
from references import minifloat
from references import packed as reference
from references import packed_samples as random

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
GPU = pytest.param("cuda", marks=pytest.mark.gpu)
on_kernels = pytest.mark.parametrize("backend", ["simulator", GPU])
QUANTISED = [name for name, block in BLOCKS.items() if block.weights > 1]

# The op, and its random weights [N, K].
FORMATS = {
    **{f: ("gguf_matmul", lambda n, k, f=f: (random.gguf_blocks(f, n, k), f)) for f in QUANTISED},
    "NF4": ("nf4_matmul", random.nf4),
    "nested NF4": ("nf4_matmul", lambda n, k: random.nf4(n, k, nested=True)),
    "AWQ": ("awq_matmul", lambda n, k: random.awq(n, k, 128)),
    "GPTQ": ("gptq_matmul", lambda n, k: random.gptq(n, k, 128)),
    "act-order GPTQ": ("gptq_matmul", lambda n, k: random.gptq(n, k, 128, shuffled=True)),
    "Marlin": ("marlin_matmul", lambda n, k: random.marlin(n, k, 128)),
    "MXFP4 rows": ("fp4_matmul", minifloat.mxfp4),
    "NVFP4 rows": ("fp4_matmul", minifloat.nvfp4),
    "FP8": ("fp8_matmul", minifloat.fp8),
}
COMMON = ["Q4_0", "Q4_K", "Q6_K", "Q8_0", *list(FORMATS)[len(QUANTISED) :]]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run(name, device, *args, **kwargs):
    result = getattr(bt, name)(*tree_map_only(torch.Tensor, lambda t: t.to(device), args), **kwargs)
    bc.synchronize()
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)


def activations(rows, k, dtype):
    """Scaled so that sums are near 1, for which the harness's tolerances are meant."""
    return (torch.randn(rows, k) * 8 / k**0.5).to(dtype)


def exact_product(name, x, parts):
    return getattr(reference if hasattr(reference, name) else minifloat, name)(x.double(), *parts)


def check_product(device, format, rows, n, k, dtype, formats=FORMATS):
    name, weights = formats[format]
    x, parts = activations(rows, k, dtype), weights(n, k)
    assert_like_harness(run(name, device, x, *parts), exact_product(name, x, parts))


def assert_like_harness(actual, expected):
    rtol, atol = {F16: (1e-3, 0), BF16: (1.6e-2, 0), F32: (1.3e-6, 1e-5)}[actual.dtype]
    atol = atol or torch.finfo(actual.dtype).eps * expected.abs().max().item()
    assert_close(actual.double(), expected, rtol=rtol, atol=atol)


def test_every_format_of_the_gguf_package_is_served():
    assert {kind.name for kind in reference.gguf.quants._type_traits} <= set(BLOCKS)


@pytest.mark.parametrize("format", BLOCKS)
def test_random_blocks_decode_exactly(device, format):
    """Infinite and NaN scales too."""
    blocks = random.random_bytes(2, 36 * reference.gguf_sizes(format)[1])
    expected = reference.gguf_dequantize(blocks, format)
    actual = run("gguf_dequantize", device, blocks, format)
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@on_kernels
@pytest.mark.parametrize("format", FORMATS)
def test_product_of_every_format(device, format):
    """Rows of three blocks are misaligned, and end within a tile."""
    k = 3 * BLOCKS[format].weights if format in BLOCKS else 384
    check_product(device, format, 2, 32, k, (BF16, F16)[list(FORMATS).index(format) % 2])


@on_kernels
@pytest.mark.parametrize("format", FORMATS)
def test_many_rows_of_every_format(device, format, monkeypatch):
    """The outputs end within a second warpgroup, and the inputs within a later step."""
    monkeypatch.setattr(many_rows, "serves", lambda *_: True)
    monkeypatch.setattr(many_rows, "choose", lambda *_: many_rows.Choice(0, Tiling(64, 32), 2))
    weights = BLOCKS[format].weights if format in BLOCKS else 128
    k, n = {256: 512, 128: 384}.get(weights, 256 + weights), 96 if format == "AWQ" else 72
    check_product(device, format, 30, n, k, (F16, BF16)[list(FORMATS).index(format) % 2])


@on_kernels
@pytest.mark.parametrize(
    ("format", "rows", "n", "k", "tile", "share", "streams"),
    [
        (
            "Marlin",
            70,
            520,
            896,
            (32, 2),
            4,
            False,
        ),  # blocks take several tiles, and both rings wrap
        ("Marlin", 50, 136, 1920, (32, 2), 1, False),
        ("nested NF4", 131, 131, 1088, (128, 1), 3, False),  # TMA cannot store rows of this length
        ("Q4_K", 258, 24, 1024, (256, 2), 1, False),
        ("Marlin", 70, 72, 1664, (32, 2), 6, True),  # shares that end in two tiles
        ("NF4", 20, 520, 1088, (32, 2), 2, True),  # a tile in three shares, then whole ones
    ],
)
def test_tiles_and_splits_of_many_rows(
    device, format, rows, n, k, tile, share, streams, monkeypatch
):
    chosen = many_rows.Choice(0, Tiling(64, *tile), share, streams)
    monkeypatch.setattr(many_rows, "choose", lambda *_: chosen)
    check_product(device, format, rows, n, k, BF16)


@on_kernels
def test_many_rows_in_any_layout(device):
    blocks, x = random.gguf_blocks("Q4_0", 24, 96), activations(96, 96, BF16).to(device)
    for rows in x[:, :20].T, x[0].expand(20, 96), x.flatten()[1 : 1 + 20 * 96].view(4, 5, 96):
        out = x.new_zeros(24, 20).T.view(*rows.shape[:-1], 24)
        bc.ops.gguf_matmul(rows, blocks.to(device), "Q4_0", out=out)
        bc.synchronize()
        assert_like_harness(out.cpu(), reference.gguf_matmul(rows.cpu().double(), blocks, "Q4_0"))
    assert run("gguf_matmul", device, x, blocks[:0], "Q4_0").shape == (96, 0)


@on_kernels
def test_many_rows_of_several_matrices(device):
    x, (q, k, v) = activations(36, 128, BF16), (random.awq(n, 128, 128) for n in (64, 32, 32))
    check(find("awq_qkv"), call(x, q, k, v), device=device)
    check(find("awq_swiglu"), call(x, k, v), device=device)


@pytest.mark.parametrize("backend", ["simulator", "simulator80", GPU])
@pytest.mark.parametrize(
    ("format", "rows", "n", "k", "dtype"),
    [
        ("Q4_K", 1, 40, 7168, BF16),
        ("Q4_K", 13, 70, 1280, BF16),
        ("Q8_0", 1, 520, 1792, F16),
        ("Q8_0", 70, 24, 544, BF16),
        ("Q6_K", 11, 17, 768, F32),
        ("nested NF4", 20, 65, 1088, F16),
        ("AWQ", 1, 160, 2176, BF16),
        ("AWQ", 3, 800, 640, F16),
        ("GPTQ", 1, 200, 1280, BF16),
        ("Marlin", 16, 72, 2304, BF16),
    ],
)
def test_schedules(device, format, rows, n, k, dtype):
    check_product(device, format, rows, n, k, dtype)


@pytest.mark.parametrize("backend", ["simulator80"])
@pytest.mark.parametrize(("rows", "n", "k"), [(2, 24, 4352), (27, 500, 768)])
def test_blocks_shrink_to_fit_99_kb(device, rows, n, k, monkeypatch):
    """With the largest format, the first loses warps along K, and the second takes rows in turn."""
    monkeypatch.setattr(schedule.Schedule, "shared_bytes", lambda *_: 95 << 10)
    check_product(device, "Q8_K", rows, n, k, BF16)


@on_kernels
@pytest.mark.parametrize(
    ("format", "n", "k"),
    [("Q4_0", 1, 32), ("Q6_K", 3, 768), ("NF4", 7, 192), ("nested NF4", 35, 64)],
)
def test_weights_that_end_within_16_bytes(device, format, n, k):
    """An asynchronous copy of a part of a chunk loads all of it, so the last goes by bytes."""
    check_product(device, format, 2, n, k, BF16)
    name, weights = FORMATS[format]
    check(find(name.replace("matmul", "dequantize")), call(*weights(n, k)), device=device)


@on_kernels
def test_a_block_takes_many_tiles_of_a_gated_layer(device):
    gate, up = (random.gguf_blocks("Q4_K", 150, 4352) for _ in range(2))
    check(find("gguf_swiglu"), call(activations(1, 4352, BF16), gate, up, "Q4_K"), device=device)


@pytest.mark.parametrize(
    ("name", "make", "group", "scales"),
    [
        ("awq_matmul", random.awq, 48, F32),
        ("gptq_matmul", random.gptq, 32, BF16),
        ("gptq_matmul", random.gptq, 576, F16),
        ("marlin_matmul", random.marlin, 192, F16),
    ],
)
def test_group_sizes(device, name, make, group, scales):
    x, parts = activations(1, 576, F32), make(32, 576, group, scales)
    assert_like_harness(run(name, device, x, *parts), getattr(reference, name)(x.double(), *parts))


@pytest.mark.gpu
@pytest.mark.parametrize("format", COMMON)
def test_model_sizes(format):
    name, weights = FORMATS[format]
    for n, k in (14336, 1024), (512, 14336):
        parts = weights(n, k)
        for dtype, counts in (BF16, (1, 16, 33, 100, 200, 700)), (F32, (1,)):
            x = activations(max(counts), k, dtype)
            expected = exact_product(name, x, parts)
            for rows in counts:
                assert_like_harness(run(name, "cuda", x[:rows], *parts), expected[:rows])


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 16])
def test_several_matrices_of_model_sizes(rows):
    x = activations(rows, 4096, BF16)
    q, k, v = (random.awq(n, 4096, 128) for n in (2048, 512, 512))
    check(find("awq_qkv"), call(x, q, k, v), device="cuda:0")
    check(find("awq_swiglu"), call(x, k, v), device="cuda:0")
    gate, up = (random.gguf_blocks("Q4_K", 2048, 4096) for _ in range(2))
    check(find("gguf_swiglu"), call(x, gate, up, "Q4_K"), device="cuda:0")


@pytest.mark.parametrize("format", ["Q6_K", "nested NF4", "AWQ", "GPTQ", "Marlin"])
def test_slabs(device, format, monkeypatch):
    for limit in "_SLAB_WEIGHTS", "_HOST_SLAB_WEIGHTS":
        monkeypatch.setattr(products, limit, 2**16)
    check_product(device, format, 33, 288, 256, F32)


@pytest.mark.parametrize("format", ["Q4_K", "NF4", "AWQ", "GPTQ", "Marlin"])
def test_one_row_against_two(device, format):
    name, weights = FORMATS[format]
    x, parts = activations(2, 768, BF16), weights(32, 768)
    assert torch.equal(run(name, device, x[:1], *parts), run(name, device, x, *parts)[:1])


def test_a_row_is_blind_to_its_neighbours(device):
    """A tile reaches past the end of a row, into a next one whose scale is NaN."""
    x, blocks = activations(2, 96, F32), random.gguf_blocks("Q4_0", 2, 96)
    blocks[1, :2], x[1, 0] = 255, torch.inf
    expected = reference.gguf_matmul(x[:1].double(), blocks[:1], "Q4_0")
    assert_like_harness(run("gguf_matmul", device, x, blocks, "Q4_0")[:1, :1], expected)


@pytest.mark.gpu
def test_weights_written_by_the_kernel_before():
    """The product starts early, and must not load them until that kernel has ended."""
    x, blocks = activations(1, 4096, BF16), random.gguf_blocks("Q4_K", 1024, 4096)
    expected = reference.gguf_matmul(x.double(), blocks, "Q4_K")
    x, blocks = x.cuda(), blocks.cuda()
    scratch, results = torch.empty_like(blocks), []
    for _ in range(20):
        bt.add(blocks, 0, out=scratch.zero_())
        results.append(bt.gguf_matmul(x, scratch, "Q4_K"))
    assert_like_harness(torch.cat(results).cpu(), expected.expand(20, -1))


@pytest.mark.parametrize(("version", "zeros"), [(1, 0x77777777), (2, 0x88888888)])
def test_gptq_zero_points(device, version, zeros):
    qweight, qzeros = torch.full((16, 32), 0x88888888).int(), torch.full((1, 4), zeros).int()
    parts = qweight, qzeros, torch.ones(1, 32).half()
    assert not run("gptq_dequantize", device, *parts, version=version).any()
    assert not run("gptq_matmul", device, torch.randn(2, 128), *parts, version=version).any()


def test_awq_of_64_outputs(device):
    qweight, qzeros = torch.full((128, 8), 0x33333333).int(), torch.full((2, 8), 0x11111111).int()
    x, scales = torch.ones(1, 128).half(), torch.full((2, 64), 0.5).half()
    assert run("awq_matmul", device, x, qweight, qzeros, scales).tolist() == [[128] * 64]


def test_nibble_orders(device):
    groups, codes = (torch.zeros(1, 4).int(), torch.ones(1, 32)), torch.arange(32.0) % 8
    awq = run("awq_matmul", device, torch.eye(32), torch.full((32, 4), 0x75316420).int(), *groups)
    qweight = torch.full((4, 32), 0x76543210).int()
    gptq = run("gptq_matmul", device, torch.eye(32), qweight, *groups, version=2)
    assert torch.equal(awq, codes.expand(32, 32))
    assert torch.equal(gptq.T, codes.expand(32, 32))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("shape", "blocksize"), [((96, 192), 64), ((5, 13), 64), ((8, 96), 256), ((5, 384), 128)]
)
def test_nf4_against_bitsandbytes(device, shape, blocksize, nested, monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", None)  # or its import asks the Hub for a kernel
    bnb = pytest.importorskip("bitsandbytes.functional")
    # Flat, since its CPU decoder misplaces the scales of blocks that run on across rows.
    packed, state = bnb.quantize_4bit(
        torch.randn(shape).flatten(),
        blocksize=blocksize,
        compress_statistics=nested,
        quant_type="nf4",
    )
    saved = state.as_dict()
    keys = "nested_absmax", "nested_quant_map", "nested_offset", "nested_blocksize"
    parts = packed, saved["absmax"], shape, blocksize, *(saved[key] for key in keys if nested)
    x, expected = activations(2, shape[1], F32), bnb.dequantize_4bit(packed, state).view(shape)
    assert torch.equal(run("nf4_dequantize", device, *parts), expected)
    assert_like_harness(
        run("nf4_matmul", device, x / 8, *parts), x.double() / 8 @ expected.double().T
    )


def test_nf4_block_of_one_weight(device):
    """65 weights of 0.5 have two blocks, and half a byte to spare."""
    packed = torch.tensor([255] * 32 + [0xF0], dtype=torch.uint8)
    absmax = torch.tensor([0.5, 0.5, 1e9])[:2]
    assert run("nf4_dequantize", device, packed, absmax, (65,)).tolist() == [0.5] * 65


@pytest.mark.parametrize("shuffled", [False, True])
def test_marlin_gives_gptq_products(device, shuffled):
    x, parts = activations(2, 320, F32), random.gptq(24, 320, 64, shuffled=shuffled)
    repacked = run("gptq_to_marlin_repack", device, *parts)
    expected = reference.gptq_matmul(x.double(), *parts)
    assert_like_harness(run("marlin_matmul", device, x, *repacked), expected)


def test_more_blocks_than_the_cpu_decodes_at_once():
    blocks = random.gguf_blocks("Q5_K", 1030, 256)
    assert torch.equal(
        bt.gguf_dequantize(blocks, "Q5_K"), reference.gguf_dequantize(blocks, "Q5_K")
    )


def test_bad_groups_are_reported(device):
    *parts, g_idx = random.gptq(8, 64, 16, shuffled=True)
    g_idx[5] = 4
    for name, x in ("gptq_dequantize", ()), ("gptq_matmul", (torch.ones(2, 64),)):
        with pytest.raises(IndexError, match="'g_idx' holds the index 4"):
            run(name, device, *x, *parts, g_idx)
    with pytest.raises(ValueError, match="'g_idx' must give each group"):
        run("gptq_to_marlin_repack", device, *parts, g_idx // 2)


@on_kernels
@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_group_gives_nan(device, bad):
    *parts, g_idx = (part.to(device) for part in random.gptq(8, 64, 16, shuffled=True))
    g_idx[37], x = bad, torch.ones(2, 64, device=device)
    weights, y = torch.ones(8, 64, device=device).half(), torch.ones(2, 8, device=device)
    for name, first, out in ("gptq_dequantize", (), weights), ("gptq_matmul", (x,), y):
        with pytest.raises(IndexError, match="'g_idx'"):
            getattr(bc.ops, name)(*first, *parts, g_idx, out=out)
            bc.synchronize()
    assert y.isnan().all() and weights[:, 37].isnan().all() and weights[:, :32].isfinite().all()


@on_kernels
def test_weights_repacked_with_uneven_groups_give_nan(device):
    *parts, g_idx = random.gptq(8, 64, 16, shuffled=True)
    repacked = [part.to(device) for part in reference.gptq_to_marlin_repack(*parts, g_idx)]
    with pytest.raises(ValueError, match="'g_idx' must give each group"):
        bc.ops.gptq_to_marlin_repack(*(t.to(device) for t in (*parts, g_idx // 2)), out=repacked)
        bc.synchronize()
    y = torch.ones(2, 8, device=device)
    with pytest.raises(IndexError, match="marlin_matmul"):
        bc.ops.marlin_matmul(torch.ones(2, 64, device=device), *repacked, out=y)
        bc.synchronize()
    assert y.isnan().all()


@pytest.mark.parametrize("format", ["NF4", "nested NF4", "AWQ", "GPTQ", "Marlin"])
def test_frozen_weights_keep_no_activations(format):
    name, weights = FORMATS[format]
    x, kept = torch.ones(3, 128, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        getattr(bt, name)(x, *weights(32, 128))
    assert kept and x.shape not in kept


X, Q8 = torch.ones(2, 64), random.random_bytes(4, 68)
NF4, AWQ, GPTQ = random.nf4(4, 64), random.awq(8, 64, 32), random.gptq(8, 64, 32)


@pytest.mark.parametrize(
    ("name", "args", "error", "blamed"),
    [
        ("gguf_dequantize", (Q8, "Q9_9"), ValueError, "format"),
        ("gguf_dequantize", (Q8, "Q4_0"), ValueError, "blocks"),
        ("gguf_dequantize", (Q8[0, 0], "Q8_0"), ValueError, "blocks"),
        ("gguf_dequantize", (Q8.int(), "Q8_0"), TypeError, "blocks"),
        ("gguf_matmul", (X[:, :32], Q8, "Q8_0"), ValueError, "x"),
        ("gguf_matmul", (X, Q8[None], "Q8_0"), ValueError, "blocks"),
        ("gguf_swiglu", (X, Q8, Q8[:2], "Q8_0"), ValueError, "up"),
        ("nf4_dequantize", (*NF4[:2], (5, 64)), ValueError, "packed"),
        ("nf4_dequantize", (*NF4[:3], 128), ValueError, "absmax"),
        ("nf4_dequantize", (*NF4[:3], 48), ValueError, "blocksize"),
        ("nf4_dequantize", (NF4[0], NF4[1].byte(), (4, 64)), ValueError, "nested_absmax"),
        ("nf4_matmul", (X, *NF4[:2], (256,)), ValueError, "shape"),
        ("awq_matmul", (X, AWQ[0], AWQ[1][:1], AWQ[2]), ValueError, "qzeros"),
        ("awq_matmul", (X, AWQ[0].long(), *AWQ[1:]), TypeError, "qweight"),
        ("awq_matmul", (X, *GPTQ), ValueError, "scales"),
        ("awq_swiglu", (X, AWQ, AWQ[:2]), ValueError, "up"),
        ("awq_qkv", (X, AWQ, random.awq(8, 32, 32), AWQ), ValueError, "k"),
        ("gptq_matmul", (X, *GPTQ, None, 3), ValueError, "version"),
        ("gptq_matmul", (X, *GPTQ, torch.zeros(63).int()), ValueError, "g_idx"),
        ("gptq_matmul", (X, *random.gptq(8, 64, 24)), ValueError, "scales"),
        ("gptq_to_marlin_repack", random.gptq(8, 64, 8), ValueError, "scales"),
        ("marlin_matmul", (X, *GPTQ), ValueError, "packed"),
    ],
)
def test_bad_arguments_are_named(name, args, error, blamed):
    with pytest.raises(error, match=f"{name}: .*'{blamed}'"):
        getattr(bt, name)(*args)
