"""The simulator must fail the kernels that a GPU would get wrong."""

import shutil

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.backends import serving_host
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.simulator import Simulator, build
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import paths


def launch(tmp_path, body, grid=1, block=64, backwards=False, above=""):
    """Runs `body` with 64 floats at `x`, to read, and at `y`, to write."""
    source = tmp_path / "trial.cu"
    source.write_text(f"""#include <pack.cuh>
{above}
__global__ void trial(const float* x, float* y) {{ int t = threadIdx.x; {body} }}""")
    arrays = [bc.asarray(np.arange(64.0), "float32") for _ in range(2)]
    p = Builder(Simulator(), "cpu", bc.Preference(), "trial")
    p.ops, p.given, p.backend.backwards = None, 1, backwards
    refs = [p.add_slot(Ref((64,)), writable) for writable in (False, True)]
    p.launch(Kernel(str(source), "trial"), grid, block, *refs)
    p.backend.program(p).rehearse([array.data_ptr for array in arrays], 0, 0)
    return arrays[1].numpy()


REVERSE = "__shared__ float s[64]; s[t] = x[t]; __syncthreads(); y[t] = s[63 - t];"


def test_a_right_kernel_passes(tmp_path):
    assert launch(tmp_path, REVERSE).tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (REVERSE.replace("__syncthreads();", ""), "race"),
        ("y[t + 1] = x[t];", "writes 4 bytes outside"),
        ("y[t] = x[t + 1];", "reads 4 bytes outside"),
        ("const_cast<float*>(x)[t] = 0;", "writes 4 bytes outside"),
        ("y[t] = bc::load<4>(x + 1)[0];", "misaligned"),
        ("if (t % 2) __syncthreads(); else y[t] = __shfl_sync(~0u, x[t], 1);", "deadlock"),
    ],
)
def test_a_wrong_kernel_fails(tmp_path, body, complaint):
    with pytest.raises(bc.BackendError, match=complaint):
        launch(tmp_path, body)


# Each is right with a barrier for the `|`, and a race without.
HANDOVERS = {
    "scalar": "__shared__ float s; if (t == 0) s = 2; | y[t] = x[t] * s;",
    "constant index": "__shared__ float s[4]; if (t == 63) s[3] = 2; | y[t] = x[t] * s[3];",
    "member": """__shared__ union { struct { float a, b; } f; int i; } s;
        if (t == 5) s.f.b = 2; | y[t] = x[t] * s.f.b;""",
    "second declarator": """static volatile __shared__ float __align__(16) r[2][2],
        s; if (t == 0) s = 2; | y[t] = x[t] * s;""",
    "struct from a call": """__shared__ bc::Pack<float, 4> s;
        if (t == 0) s = bc::load<4>(x); | y[t] = x[t] * [](auto p) { return p[2]; }(s);""",
    "lambda": "SCALAR(s); [=] { if (t == 0) s = 2; }(); | y[t] = x[t] * [] { return s; }();",
    "file scope": "if (t == 0) outer = 2; | y[t] = x[t] * outer;",
    "update": """__shared__ float s[1]; if (t == 0) s[0] = 1; __syncthreads();
        if (t == 0) s[t] += 1; | y[t] = x[t] * s[t / 64];""",
    "last reader writes": """__shared__ float s; if (t == 0) s = 2; __syncthreads();
        y[t] = x[t] * s; | if (t == 63) s = 0;""",
    "two writers": """__shared__ float s; if (t == 0) s = 3; | if (t == 40) s = 2;
        __syncthreads(); y[t] = x[t] * s;""",
    "atomics on a fresh sum": """__shared__ int s; if (t == 0) s = 0; | atomicAdd(&s, 1);
        __syncthreads(); y[t] = x[t] * s / 32;""",
    "an unfinished sum": """__shared__ int s; if (t == 0) s = 0; __syncthreads(); atomicAdd(&s, 1);
        | y[t] = x[t] * (t == 63 ? s / 32 : 2);""",
}


@pytest.mark.parametrize("name", HANDOVERS)
def test_races_on_shared_variables(tmp_path, name):
    above = "__shared__ float outer;\n#define SCALAR(name) __shared__ float name"
    body = HANDOVERS[name].replace("|", "if (blockIdx.x == 0) __syncthreads();")
    for backwards in False, True:
        y = launch(tmp_path, body, backwards=backwards, above=above)
        assert y.tolist() == list(range(0, 128, 2))
        with pytest.raises(bc.BackendError, match=r"block 1 .* race"):
            launch(tmp_path, body, grid=2, backwards=backwards, above=above)


def test_threads_may_write_one_value(tmp_path):
    body = "__shared__ float s; s = 2; __syncthreads(); y[t] = s;"
    assert launch(tmp_path, body).tolist() == [2] * 64


def test_blocks_and_threads_run_backwards(tmp_path):
    body = "y[0] = 100 * (blockIdx.x + 3 * blockIdx.y) + t;"
    assert launch(tmp_path, body, grid=(3, 2))[0] == 563
    assert launch(tmp_path, body, grid=(3, 2), backwards=True)[0] == 0


@pytest.mark.parametrize("pause", ["", "__nanosleep(32)"])
def test_a_block_may_wait_for_an_earlier_one(tmp_path, pause):
    body = f"""volatile float* v = y; int b = blockIdx.x;
        atomicAdd((int*)y + 63, 1); while (b && v[b - 1] != b) {pause}; v[b] = b + 1;"""
    y = launch(tmp_path, body, grid=3, block=1, backwards=True)
    assert y[:3].tolist() == [1, 2, 3]
    assert y.view(np.int32)[63] == y.view(np.int32)[62] + 3


def test_launch_limits(tmp_path):
    with pytest.raises(bc.BackendError, match="grid is too large"):
        launch(tmp_path, "", grid=(1, 65536))
    with pytest.raises(bc.BackendError, match="block is too large"):
        launch(tmp_path, "", block=1025)


def test_what_nothing_wrote_is_poison(tmp_path):
    y = launch(tmp_path, "__shared__ float s[64], u; if (t < 32) y[t] = t ? s[t] : u;")
    assert np.isnan(y).all()


def test_rms_norm_fails_without_its_barrier(tmp_path, monkeypatch):
    shutil.copytree(paths.INCLUDE, tmp_path / "include")
    header = tmp_path / "include" / "collective.cuh"
    header.write_text(header.read_text().replace("__syncthreads();", "", 1))
    monkeypatch.setattr(build, "INCLUDE", (build.INCLUDE[0], header.parent))
    monkeypatch.setattr(build, "entry", build.entry.__wrapped__)
    with serving_host(Simulator()), pytest.raises(bc.BackendError, match="race"):
        bc.ops.rms_norm(np.ones((1, 4096), np.float32), (4096,))
