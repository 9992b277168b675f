"""What scripts/sanitize does short of running compute-sanitizer."""

import pytest

from baracuda_core import catalog
from baracuda_core.backends.cuda.absent import TYPICAL
from sanitizer import cases, reports

LOG = """========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 4 bytes
=========     at T2 bc::load<(int)1, float>(const T2 *)+0x90 in pack.cuh:21
=========     by thread (3,0,0) in block (0,0,0)
=========     Address 0x7f0000000100 is out of bounds
=========     Device Frame: void bc::gather<float>(T1 *)+0x70 in gather.cu:12
=========
a line of the program's own
========= Error: Race reported between Write access at void bc::sweep<int>(T1)+0x10 in radix.cu:5
=========     and Read access at void bc::sweep<int>(T1)+0x30 in radix.cu:9 [64 hazards]
=========
========= ERROR SUMMARY: 2 errors
"""


def test_reports_are_counted_by_kernel():
    assert reports.findings(LOG + LOG) == {
        ("bc::gather", "Invalid __global__ read of size 4 bytes", "pack.cuh:21 gather.cu:12"): 2,
        ("bc::sweep", "Error: Race reported between Write access", "radix.cu:5 radix.cu:9"): 2,
    }
    assert reports.is_complete(LOG)
    assert not reports.is_complete(LOG[:200])


def chosen_for(name):
    return cases.choose([catalog.find(name)], TYPICAL["sm_90a"], 1)


def test_a_kernel_for_inference_gets_a_call_without_gradients():
    forward = [case for case in chosen_for("gated_delta_rule") if not case.backward]
    assert "delta/step" in {cases.template_of(k) for case in forward for k in case.kernels}


def test_reading_a_tma_store_skips_only_initcheck():
    chosen = chosen_for("moe_mlp")
    (large,) = {case.unfit_tools for case in chosen if len(case.sample.tensors[0]) == 400}
    assert large == ("initcheck",)
    checked = {
        cases.template_of(k) for case in chosen if not case.unfit_tools for k in case.kernels
    }
    assert "moe/combine_rows" in checked


def test_the_cases_reach_every_template(request):
    if not request.config.getoption("--full"):
        pytest.skip("with --full")
    chosen = cases.choose(catalog.all_ops(), TYPICAL["sm_90a"], 1)
    reached = {cases.template_of(kernel) for case in chosen for kernel in case.kernels}
    assert reached == cases.declared_templates(), "add calls to tests/sanitizer/rare.py"
