"""Looks for local memory in the innermost loops of the kernels that the workloads launch."""

import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from shutil import which
from tempfile import NamedTemporaryFile
from typing import Annotated

import typer

from baracuda_bench.planning import planned, target_arch
from baracuda_bench.workload import all_workloads
from baracuda_core.backends.cuda.compiler import cubin_for, nvrtc_version
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.parallel import cores

_LINE = re.compile(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+([^;]+);", re.MULTILINE)
_SHORTEST = 12  # instructions; a shorter loop only polls


def _loops(code: list[str], labels: dict[str, int]) -> Iterator[range]:
    """Blocks after the last exit are rare paths, and their jumps back close no loop."""
    last = max((i for i, line in enumerate(code) if "EXIT" in line), default=len(code))
    for i, line in enumerate(code):
        jump = re.search(r"\bBRA\b.*(\.L_x_\d+)", line)
        if jump and (i < last or line.startswith("@")) and labels[jump[1]] <= i - _SHORTEST:
            yield range(labels[jump[1]], i + 1)


def hot_accesses(listing: str) -> int:
    """Of local memory, in nvdisasm's listing of a kernel."""
    code, labels = list[str](), dict[str, int]()
    for label, instruction in _LINE.findall(listing):
        if label:
            labels[label] = len(code)
        else:
            code.append(instruction)
    loops = [*_loops(code, labels)]
    hot = (a for a in loops if not any(b != a and b[0] in a and b[-1] in a for b in loops))
    return sum(bool(re.search(r"\b(LDL|STL)\b", code[i])) for i in set[int]().union(*hot))


def disassembled(image: bytes) -> str:
    with NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(image)
        return subprocess.check_output(["nvdisasm", "--print-code", file.name], text=True)


def _accesses(kernel: Kernel, arch: str) -> int:
    return hot_accesses(disassembled(cubin_for(kernel, arch).image))


def main(
    match: Annotated[str, typer.Argument(help="A regular expression over name and family.")] = "",
    jobs: Annotated[int | None, typer.Option(min=1, help="By default, one for each core.")] = None,
) -> None:
    """Fails if a hot loop spills or a workload cannot be planned. It needs nvdisasm on PATH."""
    if not which("nvdisasm"):
        raise SystemExit("nvdisasm is not on PATH; the package nvidia-cuda-nvdisasm has it")
    chosen = [w for w in all_workloads() if re.search(match, f"{w.name} {w.family}")]
    if not chosen:
        raise SystemExit(f"no workload matches {match!r}")
    arch, unplanned, partly, spilling = target_arch(), 0, 0, 0
    checks: dict[Kernel, tuple[str, Future[int]]] = {}
    with ProcessPoolExecutor(jobs or cores(), get_context("spawn")) as pool:
        for workload in chosen:
            try:
                kernels, complete = planned(workload)
            except Exception as error:
                unplanned += 1
                print(f"{workload.name}: not planned: {error!r:.300}", flush=True)
                continue
            if not complete:
                partly += 1
                print(f"{workload.name}: what follows its library call needs a GPU", flush=True)
            for kernel in kernels:
                if kernel not in checks:
                    checks[kernel] = workload.name, pool.submit(_accesses, kernel, arch)
        for kernel, (name, check) in checks.items():
            if count := check.result():
                spilling += 1
                print(f"{name}: {count} accesses in {kernel.name:.120}", flush=True)
    compiler = "NVRTC {}.{}".format(*nvrtc_version())
    print(f"{spilling} of {len(checks)} kernels spill in a hot loop on {arch}, by {compiler}")
    print(f"of {len(chosen)} workloads, {partly} were planned in part and {unplanned} not at all")
    raise SystemExit(bool(spilling or unplanned))


if __name__ == "__main__":
    typer.run(main)
