"""Deleting any wait, fence or barrier from our asynchronous kernels must fail in the simulator."""

import re
import shutil

import numpy as np
import pytest
import torch

import baracuda_core as bc
from baracuda_core.backends import serving_host
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.simulator import Simulator, build
from baracuda_core.base import paths
from baracuda_core.base.dtypes import float32
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma
from baracuda_core.schedules.product.tiling import Tiling, batch

FREE = """wgmma_fence wgmma_commit wgmma_wait fence_async_proxy wait_for_copies wait_for_stores
    commit_stores publish_barriers cluster_arrive cluster_wait sync_named shrink_registers"""
SYNCHRONISES = re.compile(
    rf"""( __sync\w+ | ptx::({"|".join(FREE.split())})(<[^>]*>)?
         | [\w.]+ (\[[^]]*\] | \(\w+\)) \.wait | [\w.]+ (\[[^]]*\] | \(\w+\))? \.arrive\w* )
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
            return f'(atoi(getenv("DELETED")) == {len(sites)} ? void() : {call[0]})'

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

        return [site for number, site in enumerate(sites, 1) if survives(number)]

    return find


def attention(gpu):
    q, k, v = (torch.randn(1, 1, n, 64).half() for n in (70, 130, 130))
    simulator = Simulator(gpu)

    def run():
        with serving_host(simulator):
            return torch.from_dlpack(bc.ops.flash_attention(q, k, v)[0])

    expected = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    torch.testing.assert_close(run().double(), expected, atol=2e-3, rtol=2e-3)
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
    kernels = [lambda: attention(HOPPER), lambda: attention(AMPERE)]
    assert survivors(["attention/engines.cuh"], kernels) == []


def test_tile_layer(survivors):
    names = "pipeline", "product", "dense_mainloop", "mma", "epilogue"
    ping_pong = Tiling(64, 64, ping_pong=True, cluster=(2, 1), staging_bytes=16 << 10)
    narrow = Tiling(64, 64, consumers=1, staging_bytes=4 << 10)
    kernels = [
        lambda: product(HOPPER, ping_pong, (384, 128, 192), adds=True),
        lambda: product(HOPPER, Tiling(64, 64), (384, 128, 64), left=loaders.copy_loader),
        lambda: product(AMPERE, narrow, (64, 64, 416), "float32"),
    ]
    assert survivors([f"tile/{name}.cuh" for name in names], kernels) == []
