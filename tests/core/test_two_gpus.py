"""A call on another GPU than the current one, against a mock of the driver."""

import ctypes
import subprocess

import pytest

from baracuda_core import _native

DRIVER = """
extern "C" {
void *current, *launched_in;
int cuCtxGetCurrent(void** context) { *context = current; return 0; }
int cuCtxSetCurrent(void* context) { current = context; return 0; }
int cuLaunchKernelEx(void*, void*, void**, void**) { launched_in = current; return 0; }
}"""
GPU_0, GPU_1 = 0x1000, 0x2000  # contexts


@pytest.mark.parametrize(("before", "after"), [(GPU_0, GPU_0), (GPU_1, GPU_1), (None, GPU_1)])
def test_a_plan_runs_in_its_own_context_and_restores_the_callers(tmp_path, before, after):
    path = str(tmp_path / "driver.so")
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=DRIVER.encode(), check=True
    )
    driver, fault = ctypes.CDLL(path), (ctypes.c_int32 * 2)()
    current, launched_in = (
        ctypes.c_void_p.in_dll(driver, name) for name in ("current", "launched_in")
    )
    target = _native.Target(path, GPU_1, 0, 0, ctypes.addressof(fault))
    program = _native.Program(target, target, False)
    program.add_launch("kernel", 0, (1, 1, 1), (1, 1, 1), 0, [], b"", [], [])

    current.value = before
    program.rehearse([], 0, 0)
    assert (launched_in.value, current.value) == (GPU_1, after)
