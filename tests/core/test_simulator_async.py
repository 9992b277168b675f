"""Deleting any wait, fence or barrier from our asynchronous kernels must fail in the simulator."""

import re
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends import serving_host
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.simulator import Simulator, build
from baracuda_core.base import paths
from baracuda_core.base.dtypes import float32
from baracuda_core.schedules.attention import portable
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma
from baracuda_core.schedules.product.tiling import Tiling, batch

FREE = """wgmma_fence wgmma_commit wgmma_wait fence_async_proxy wait_for_copies wait_for_stores
    commit_stores publish_barriers cluster_arrive cluster_wait sync_named shrink_registers"""
SYNCHRONISES = re.compile(
    rf"""( __sync\w+ | ptx::({"|".join(FREE.split())})(<[^>]*>)?
         | (?<!=\ ) (?<!\() shared\.\w+\.(wait|acquire|release\w*) | Loader::acquire
         | [\w.]+ (\[[^]]*\] | \(\w+\)) \.wait
         | (this->)? [\w.]+ (\[[^]]*\] | \(\w+\))? \.arrive\w* )
        \( ([^()] | \([^()]*\))* \)""",
    re.VERBOSE,
)
LIBC = 'extern "C" char* getenv(const char*); extern "C" int atoi(const char*);'


@pytest.fixture
def survivors(tmp_path, monkeypatch):
    """Copies the sources, with each call behind a switch so that one compile serves all."""
    shutil.copytree(paths.KERNELS, tmp_path / "kernels")
    monkeypatch.setattr(paths, "KERNELS", tmp_path / "kernels")
    monkeypatch.setattr(build, "entry", build.entry.__wrapped__)

    def find(files, kernels):
        sites = []

        def switched(call):
            line = call.string.splitlines()[call.string.count("\n", 0, call.start())]
            sites.append(line.strip())
            return f'(atoi(getenv("DELETED")) == {len(sites)} ? void() : void({call[0]}))'

        for file in (paths.KERNELS / name for name in files):
            count = len(sites)
            file.write_text(f"{LIBC}\n{SYNCHRONISES.sub(switched, file.read_text())}")
            assert len(sites) > count
        monkeypatch.setenv("DELETED", "0")
        runs = [checked() for checked in kernels]

        def survives(number):
            monkeypatch.setenv("DELETED", str(number))
            try:
                for run in runs:
                    run()
            except bc.BackendError:
                return False
            return True

        return "\n".join(site for number, site in enumerate(sites, 1) if survives(number))

    return find


def attention(gpu, queries=70, keys=130, size=64, backward=False, page=0, stored=None):
    lengths, stored = (queries, keys, keys, queries), stored or torch.float16
    q, k, v, dy = (torch.randn(1, 3, n, size).to(stored).half() for n in lengths)
    simulator = Simulator(gpu._replace(processors=1))

    def attend(*qkv):
        if not page:
            return bt.flash_attention(*qkv)[0]
        q, *pages = (x[0].transpose(0, 1) for x in qkv)
        indices = torch.arange(keys // page)[None], torch.tensor([keys])
        pages = (x.unflatten(0, (-1, page)).to(stored) for x in pages)
        y, _ = bt.paged_attention(q, torch.tensor([0, queries]), *pages, *indices)
        return y.transpose(0, 1)[None]

    def results(function, *qkv):
        y = function(*(x.requires_grad_(backward) for x in qkv))
        return y, *(torch.autograd.grad(y, qkv, dy.to(y.dtype)) if backward else ())

    def run():
        with serving_host(simulator):
            return results(attend, q, k, v)

    expected = results(F.scaled_dot_product_attention, *(x.double() for x in (q, k, v)))
    torch.testing.assert_close(run(), expected, atol=3e-3, rtol=3e-3, check_dtype=False)
    return run


def product(gpu, tiling, sizes, dtype="float16", adds=False, left=loaders.loader):
    rows, columns, depth = sizes
    shapes = (rows, depth), (columns, depth), (rows, columns), (rows, columns)
    a, b, c, _ = values = [
        np.random.default_rng(n).integers(-2, 3, s) for n, s in enumerate(shapes)
    ]
    arrays = [bc.asarray(x, t) for x, t in zip(values, (dtype, dtype, "float16", "float16"))]
    p = Builder(Simulator(gpu), "cpu", bc.Preference(), "trial")
    p.ops, p.given = None, 3
    x, w, residual, y = (p.add_slot(Ref(t.shape, t.dtype), t is arrays[3]) for t in arrays)
    down, across = tiling.cluster
    mainloop = dense_mainloop(
        mma(p, x.dtype, tiling.rows, tiling.columns),
        left(p, x, tiling.height, False),
        loaders.loader(p, w, tiling.columns, False, down),
    )
    assert across == 1
    terms = {"sums": Sums(float32)} | ({"residual": residual} if adds else {})
    loop = epilogue_loop(" + ".join(terms), [y], float32, **terms)
    launch(p, DENSE, tiling, mainloop, batch(tiling, 1, *sizes), loop)
    program = p.backend.program(p)

    def run():
        program.rehearse([array.data_ptr for array in arrays], 0, 0)

    run()
    np.testing.assert_array_equal(arrays[3].numpy(), a @ b.T + adds * c)
    return run


HOPPER, AMPERE = Gpu(90, 2, 227 << 10), Gpu(80, 1, 163 << 10)


def test_attention(survivors):
    names = "forward.cu", "backward.cu", "loaders.cuh", "tasks.cuh"
    files = [*(f"attention/{name}" for name in names), "tile/warpgroup_products.cuh"]
    files.append("tile/uniform_pipeline.cuh")
    kernels = [
        lambda: attention(HOPPER, 130, 640),
        lambda: attention(HOPPER, 130, 400, 128, page=5),
        lambda: attention(HOPPER, 9, 32, page=16),
        lambda: attention(HOPPER, 9, 32, page=16, stored=torch.float8_e4m3fn),
        lambda: attention(HOPPER, 330, 130, 128, backward=True),
        lambda: attention(HOPPER, 250, 130, 256, backward=True),
    ]
    assert survivors(files, kernels).splitlines() == [
        "ptx::fence_async_proxy(), __syncwarp();",  # the election after it orders the lanes here
        "if constexpr (L::kForK && L::kForV) ptx::wgmma_wait<1>(dv.values, p.words);",  # registers
        "__syncwarp();",  # each release follows a wgmma's wait or an ldmatrix, which do as much
    ]


def test_portable_attention(survivors, monkeypatch):
    def standing_by(p, a, results, _, forward=portable.forward):
        forward(p, a, results, p.ops.ones((), dtype="bool", device=p.device))

    monkeypatch.setattr(portable, "forward", standing_by)
    assert survivors(["attention/portable.cu"], [lambda: attention(AMPERE, backward=True)]) == ""


def test_tile_layer(survivors):
    names = "pipeline", "product", "dense_mainloop", "mma", "epilogue"
    ping_pong = Tiling(64, 64, ping_pong=True, cluster=(2, 1), staging_bytes=16 << 10)
    narrow = Tiling(64, 64, consumers=1, staging_bytes=4 << 10)
    kernels = [
        lambda: product(HOPPER, ping_pong, (384, 128, 192), adds=True),
        lambda: product(HOPPER, Tiling(64, 64), (384, 128, 64), left=loaders.copy_loader),
        lambda: product(AMPERE, narrow, (64, 64, 416), "float32"),
    ]
    assert survivors([f"tile/{name}.cuh" for name in names], kernels) == ""
