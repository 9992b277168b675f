"""Array programs on bc.Tensors, as written and fused, against the same text on CuPy's arrays."""

import statistics
from functools import partial
from typing import Annotated, Any

import cupy
import numpy as np
import typer

import baracuda_core as bc
from baracuda_bench.array_programs import PROGRAMS, SCALE, Program, inputs_of
from baracuda_bench.timing import batch_seconds, in_turns
from baracuda_core import array_api

AS_WRITTEN, FUSED_MEAN = 1.0, 2.0  # the least of CuPy's time over ours


def seconds(program: Program, scale: int) -> dict[str, float]:
    """Wall time, so that each library's Python counts."""
    hosts = inputs_of(program, scale)
    ours, theirs = [*map(array_api.asarray, hosts)], [*map(cupy.asarray, hosts)]
    runs: dict[str, Any] = {
        "CuPy": partial(program.function, cupy, *theirs),
        "as written": partial(program.function, array_api, *ours),
        "fused": partial(bc.fuse(program.function), array_api, *ours),
    }
    expected = runs["CuPy"]().get()
    for name in "as written", "fused":
        bound = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(runs[name]().numpy(), expected, 0, bound, err_msg=name)
    wait = cupy.cuda.runtime.deviceSynchronize
    return in_turns({name: partial(batch_seconds, run, wait, 5) for name, run in runs.items()}, 7)


def main(scale: Annotated[int, typer.Option(help="The stencil's side.")] = SCALE) -> None:
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{card}, CuPy {cupy.__version__}\n")
    print("| program | CuPy, ms | speed-up as written | fused |\n| --- | --- | --- | --- |")
    plain, fused = [], []
    for name, program in PROGRAMS.items():
        times = seconds(program, scale)
        plain.append(times["CuPy"] / times["as written"])
        fused.append(times["CuPy"] / times["fused"])
        print(f"| {name} | {1e3 * times['CuPy']:.2f} | {plain[-1]:.2f} | {fused[-1]:.2f} |")
    for title, found, target in (
        ("as written, least", min(plain), AS_WRITTEN),
        ("fused, geometric mean", statistics.geometric_mean(fused), FUSED_MEAN),
    ):
        print(f"\n{title}: {found:.2f}, target {target} {'met' if found >= target else 'MISSED'}")


if __name__ == "__main__":
    typer.run(main)
