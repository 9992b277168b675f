"""Convolutions through cuDNN."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.catalog.schema import SkuEntry
from baracuda_core.families.conv.problem import Problem, laid_out
from baracuda_core.families.cudnn import Graph, add_graph

# For each result, the frontend's node and the roles of its operands.
_NODES = {
    "features": ("conv_fprop", "image", "weight"),
    "image": ("conv_dgrad", "features", "weight"),
    "weight": ("conv_wgrad", "image", "features"),
}


def plan(p: Builder, problem: Problem, sku: SkuEntry) -> None:
    node, *roles = _NODES[problem.result]
    padding, windows = _padding(problem), problem.windows
    *operands, output = (
        laid_out(p, getattr(problem, role), problem.channels_last)
        for role in (*roles, problem.result)
    )

    def describe(graph: Graph) -> None:
        steps = {"stride": list(windows.stride), "dilation": list(windows.dilation)}
        graph.output(
            getattr(graph.nodes, node)(*map(graph.input, operands), **padding, **steps), output
        )

    add_graph(p, output.dtype, describe, _barred_notes(output.dtype, sku))


def _padding(problem: Problem) -> dict[str, list[int]]:
    """cuDNN derives the number of windows from it, and has most engines where it is even."""
    windows, after = problem.windows, []
    reach = windows.reach(problem.features.shape[2:])
    for size, end, before, stride in zip(
        problem.image.shape[2:], reach, windows.padding, windows.stride
    ):
        fitting = [n for n in (before, max(end - size, 0)) if 0 <= size + n - end < stride]
        if not fitting:
            raise Refused("cuDNN would count more windows than there are")
        after.append(fitting[0])
    return {"pre_padding": list(windows.padding), "post_padding": after}


def _barred_notes(dtype: DType, sku: SkuEntry) -> list[str]:
    """Those of the engines that would break the SKU's promises."""
    barred = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
    if dtype is dtypes.float32 and sku.math != "tf32":
        barred.append("TENSOR_CORE")
    if dtype.wide is not dtype:  # these keep their transforms in 16 bits
        barred += "FFT", "WINOGRAD", *(f"WINOGRAD_TILE_{n}x{n}" for n in (4, 6, 13))
    if sku.deterministic:
        barred.append("NONDETERMINISTIC")
    return barred
