"""plan, can_implement, vjp, the plan cache and autotuning."""

import inspect
import json
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
from baracuda_core import _native, catalog
from baracuda_core.api import plans, tuning
from baracuda_core.api.core_front import CORE
from baracuda_core.api.pullback import vjp as general_vjp
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.catalog import find


def test_plan_from_specs_runs_with_runtime_parameters(device):
    x, w = torch.randn(4, 8, device=device), torch.randn(8, device=device)
    plan = bc.plan("rms_norm", bc.Spec((4, 8), "float32", device=device), (8,), w, 1e-6)
    assert (plan.sku.op, plan.sku.dtype) == ("rms_norm", "float32")
    assert plan.precision[:3] == ("ieee", "float32", True)
    torch.testing.assert_close(torch.from_dlpack(plan.run(x, w)), F.rms_norm(x, (8,), w, 1e-6))
    out = torch.empty_like(x)
    assert plan.run(x, w, eps=0.5, out=out) is out
    torch.testing.assert_close(out, F.rms_norm(x, (8,), w, 0.5))


def test_run_checks_its_arguments():
    x = torch.ones(4, 4)
    plan = bc.plan("sum", x, 1)
    for other in (x[:2], x.double(), x.T):
        with pytest.raises(ValueError, match=r"sum: 'input' is .*plan again"):
            plan.run(other)
    with pytest.raises(TypeError, match="'dim' is fixed"):
        plan.run(x, dim=0)
    with pytest.raises(TypeError, match=r"run takes the tensors \(input\)"):
        plan.run(x, x)


def test_a_dropped_plan_is_freed():
    alive = weakref.ref(bc.plan("sum", bc.Spec((4,))))
    assert alive() is None


def test_can_implement():
    x = bc.Spec((4, 8), "bfloat16")
    assert bc.can_implement("rms_norm", x, (8,))
    for verdict, reason in (
        (bc.can_implement("rms_norm", x, (7,)), "'normalized_shape'"),
        (bc.can_implement("rms_norm", x), "normalized_shape"),
        (bc.can_implement("nothing", x), "no op named"),
        (bc.can_implement("sum", x, prefer=bc.Preference(backend="cudnn")), "'cudnn'"),
    ):
        assert not verdict
        assert reason in verdict.reason


@pytest.mark.parametrize("backend", ["simulator"])
def test_workspace_cap(device):
    x = bc.Spec((1 << 20,))
    assert bc.plan("sum", x).workspace_bytes > 0
    assert (
        "workspace"
        in bc.can_implement("sum", x, prefer=bc.Preference(max_workspace_bytes=0)).reason
    )


def test_tf32_is_opt_in_and_its_override_is_reported(monkeypatch):
    a, gpu = bc.Spec((64, 64), device="cuda:0"), AbsentGpu(TYPICAL["sm_90a"])

    def math(prefer):
        return plans.precision(
            plans.draft(find("matmul"), [a, a], prefer, gpu).assembly.chosen
        ).math

    assert (math(None), math(bc.Preference(allow_tf32=True))) == ("ieee", "tf32")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    assert math(None) == "tf32"


@pytest.mark.parametrize("name", ["add", "rms_norm", "softmax"])
def test_a_new_row_count_needs_no_new_kernel(name):
    def kernels(rows):
        x = bc.Spec((rows, 4096), "bfloat16", device="cuda:0")
        values = find(name).arguments(x, {"add": x, "rms_norm": (4096,), "softmax": -1}[name])
        return [
            step.kernel
            for step in plans.draft(
                find(name), values, None, AbsentGpu(TYPICAL["sm_90a"])
            ).builder.steps
        ]

    assert kernels(1) == kernels(7) == kernels(70_000)


def test_runtime_numbers_share_a_plan_and_the_cache_is_bounded():
    x = np.ones(9000, np.float32)
    _native.clear_plans()
    assert [bc.ops.mul(x[:1], k).item() for k in (2.0, 3.0)] == [2, 3]
    assert _native.cached_plans() == 1
    for size in range(9000):
        bc.ops.narrow(x, 0, 0, size)
    assert _native.cached_plans() <= 8192


def test_tensors_on_two_gpus_are_refused():
    a, b = (bc.Spec((2,), device=f"cuda:{i}") for i in range(2))
    assert "'other' is on cuda:1 but 'input' is on cuda:0" in bc.can_implement("add", a, b).reason


def test_functions_have_signatures_and_docstrings():
    parameters = inspect.signature(bc.ops.rms_norm).parameters
    assert list(parameters) == ["input", "normalized_shape", "weight", "eps", "out", "prefer"]
    assert "torch.nn.functional.rms_norm" in bc.ops.rms_norm.__doc__
    assert bc.ops.fft.fft is bc.ops.fft_fft


def test_a_view_shares_memory():
    x = np.zeros((2, 3), np.float32)
    np.from_dlpack(bc.ops.transpose(x, 0, 1))[2, 1] = 5
    assert x[1, 2] == 5


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autotuning_keeps_its_winner(device, tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_TUNING_DIR", str(tmp_path))
    x, prefer = torch.randn(8, 4, 64, device=device), bc.Preference(autotune=True)
    y = torch.from_dlpack(bc.ops.group_norm(x, 1, prefer=prefer))
    torch.testing.assert_close(y, torch.nn.functional.group_norm(x, 1))
    (path,) = tmp_path.iterdir()
    result = json.loads(path.read_text())
    assert result["version"] == 1
    assert len(result["seconds"]) == 2
    assert min(result["seconds"], key=result["seconds"].get) == f"{result['sku']} 0"

    # The stored choice is obeyed with no race; a damaged file is raced for again.
    two_pass = next(sku.name for sku in find("group_norm").skus[1:] if sku.backend == "kernel")
    path.write_text(json.dumps({**result, "sku": two_pass}))
    usual = bc.plan("group_norm", x, 1).workspace_bytes
    with monkeypatch.context() as patched:
        patched.setattr(tuning, "_seconds", None)
        assert bc.plan("group_norm", x, 1, prefer=prefer).workspace_bytes > usual
    path.write_text("{")
    bc.plan("group_norm", x, 1, prefer=prefer)
    assert json.loads(path.read_text())["op"] == "group_norm"


@pytest.mark.gpu
def test_autotuning_races_library_algorithms(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_TUNING_DIR", str(tmp_path))
    a = torch.randn(512, 512, dtype=torch.bfloat16, device="cuda")
    product = torch.from_dlpack(bc.ops.matmul(a, a, prefer=bc.Preference(autotune=True)))
    torch.testing.assert_close(
        product, (a.double() @ a.double()).bfloat16(), atol=1e-2, rtol=1.6e-2
    )
    assert len(json.loads(next(tmp_path.iterdir()).read_text())["seconds"]) > 1


def test_a_choice_binds_the_op_and_not_the_copies_of_its_pullback():
    a = np.array([[2.0, 1], [0, 4]])
    prefer = bc.Preference(choice=(catalog.find("linalg_inv").skus[-1].name, 0))
    _, pullback = general_vjp(CORE, catalog.find("linalg_inv"), (a,), prefer)
    inverse = np.linalg.inv(a)
    np.testing.assert_allclose(pullback(a)[0].numpy(), -inverse.T @ a @ inverse.T)
