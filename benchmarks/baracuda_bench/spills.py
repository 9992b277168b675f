"""Runs each workload once, and looks for local memory in the innermost loops of its kernels."""

import re
import subprocess
from collections.abc import Iterator
from tempfile import NamedTemporaryFile
from typing import Annotated

import torch
import typer

from baracuda_bench.running import whole
from baracuda_bench.workload import all_workloads
from baracuda_core.backends.cuda.compiler import cubin_for
from baracuda_core.backends.cuda.device import open_device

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


def main(
    match: Annotated[str, typer.Argument(help="A regular expression over name and family.")] = "",
) -> None:
    """Needs a GPU, and nvdisasm on PATH. It fails if a hot loop spills."""
    device, seen, spilling = open_device(0), 0, 0
    for workload in all_workloads():
        if not re.search(match, f"{workload.name} {workload.family}"):
            continue
        case = workload.build()
        whole(case, case.ours, [])(*case.inputs)
        del case
        torch.cuda.empty_cache()
        for kernel in device.kernels[seen:]:
            seen += 1
            if count := hot_accesses(disassembled(cubin_for(kernel, device.compile_target).image)):
                spilling += 1
                print(f"{workload.name}: {count} accesses in {kernel.name:.120}", flush=True)
    print(f"{spilling} of {seen} kernels spill in a hot loop")
    raise SystemExit(bool(spilling))


if __name__ == "__main__":
    typer.run(main)
