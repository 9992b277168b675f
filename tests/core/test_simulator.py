"""The simulator must fail the kernels that a GPU would get wrong."""

import shutil

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core import paths
from baracuda_core.backends import serving_host
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.simulator import Simulator, build


def launch(tmp_path, body, grid=1, block=64):
    """Runs `body` with 64 floats at `x`, to read, and at `y`, to write."""
    source = tmp_path / "trial.cu"
    source.write_text(f"""#include <pack.cuh>
__global__ void trial(const float* x, float* y) {{ int t = threadIdx.x; {body} }}""")
    arrays = [bc.asarray(np.arange(64.0), "float32") for _ in range(2)]
    p = Builder(Simulator(), "cpu", bc.Preference(), "trial")
    p.ops, p.given = None, 1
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


def test_launch_limits(tmp_path):
    with pytest.raises(bc.BackendError, match="grid is too large"):
        launch(tmp_path, "", grid=(1, 65536))
    with pytest.raises(bc.BackendError, match="block is too large"):
        launch(tmp_path, "", block=1025)


def test_what_nothing_wrote_is_poison(tmp_path):
    y = launch(
        tmp_path, "__shared__ float s[64]; if (t < 32) y[t] = static_cast<volatile float*>(s)[t];"
    )
    assert np.isnan(y).all()


def test_rms_norm_fails_without_its_barrier(tmp_path, monkeypatch):
    shutil.copytree(paths.INCLUDE, tmp_path / "include")
    header = tmp_path / "include" / "collective.cuh"
    header.write_text(header.read_text().replace("__syncthreads();", "", 1))
    monkeypatch.setattr(build, "INCLUDE", (build.INCLUDE[0], header.parent))
    monkeypatch.setattr(build, "entry", build.entry.__wrapped__)
    with serving_host(Simulator()), pytest.raises(bc.BackendError, match="race"):
        bc.ops.rms_norm(np.ones((1, 4096), np.float32), (4096,))
