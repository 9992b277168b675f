"""Which kernels a workload has, and which accesses of local memory count as a hot loop's."""

import pytest
import torch

from baracuda_bench.planning import planned
from baracuda_bench.spills import hot_accesses
from baracuda_bench.workload import all_workloads

WORKLOADS = {workload.name: workload for workload in all_workloads()}
WORK = ["FFMA R1, R2, R3, R1"] * 16


def listing(*lines):
    return "\n".join(
        line if line.endswith(":") else f"        /*{16 * i:04x}*/    {line} ;"
        for i, line in enumerate(lines)
    )


def persistent(inner=(), outer=()):
    """A loop over tiles, around a mainloop whose wait polls in a block after the exit."""
    return listing(
        *("STL [R1], R4", ".L_x_0:", ".L_x_1:", "@!P0 BRA `(.L_x_4)", ".L_x_2:", *inner, *WORK),
        *("@P1 BRA `(.L_x_1)", ".L_x_3:", *outer, *WORK, "@P2 BRA `(.L_x_0)", "EXIT"),
        *(".L_x_4:", "SYNCS.PHASECHK P0", "@!P0 BRA `(.L_x_4)", "BRA `(.L_x_2)", "BRA `(.L_x_3)"),
    )


def test_only_the_innermost_loop_is_hot():
    assert hot_accesses(persistent()) == 0
    assert hot_accesses(persistent(outer=["LDL R4, [R1]"])) == 0
    assert hot_accesses(persistent(inner=["LDL.LU.64 R4, [R1]", "@P0 STL [R1], R4"])) == 2


def test_a_workload_is_planned_with_its_backward_pass():
    kernels, complete = planned(WORKLOADS["max_pool2d bf16 3 2 1 backward"])
    assert complete and [kernel.template for kernel in kernels] == ["pool", "pool_backward"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU plans the library's call")
def test_a_plan_that_stops_at_a_library_says_so():
    assert not planned(WORKLOADS["linalg_cholesky f32 4096x4096"]).complete
