"""`check`: validates registry files, and validates, compiles and tests users' ops."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baracuda_core import backends
from baracuda_core.backends.cuda.absent import TYPICAL, typical_gpu
from baracuda_core.backends.cuda.compiler import cubins_for, nvrtc_version
from baracuda_core.backends.cuda.libraries import nvrtc_knows
from baracuda_core.backends.protocol import Backend, Gpu
from baracuda_core.base import paths
from baracuda_core.base.errors import BackendError, BaracudaError, CompileError
from baracuda_core.catalog.op_files import yaml_files

if TYPE_CHECKING:
    from baracuda_core.cli.trial import Trial


def _compile(trial: "Trial", gpus: list[Gpu]) -> None:
    try:
        nvrtc_version()
    except BackendError as error:
        print(f"{trial.found.name}: not compiled for a GPU: {error}")
        return
    known = [gpu for gpu in gpus if nvrtc_knows(gpu.capability)]
    cubins_for((kernel, gpu.arch) for gpu in known for kernel in trial.kernels(gpu))
    if known:
        print(f"{trial.found.name}: compiles for {', '.join(gpu.arch for gpu in known)}")
    if unknown := ", ".join(gpu.arch for gpu in gpus if gpu not in known):
        print(f"{trial.found.name}: not compiled for {unknown}: that takes a newer NVRTC")


def _test(trial: "Trial") -> Iterator[str]:
    from baracuda_core.backends.simulator import Simulator

    found, device = trial.found, backends.default_device()
    if device == "cpu" and not shutil.which("g++"):
        yield "not tested: that takes a GPU, or g++ for the simulator; --no-test leaves it out"
        return
    where: str | Backend = Simulator() if device == "cpu" else device
    for dtype in found.dtypes:
        problems = []
        for sample in found.samples:
            call = f"{dtype} with {', '.join(f'{n}={v}' for n, v in sample.items())}"
            try:
                problems += [f"{call}: {text}" for text in trial.mismatches(dtype, sample, where)]
            except CompileError as error:
                hint = "\nThe simulator lacks some of CUDA; --no-test leaves it out."
                yield f"not tested: {error}{hint * (device == 'cpu')}"
                return
            except BackendError as error:
                yield f"{call}: {error}"
                return
        yield from problems
        if not problems:
            passes = "results and gradients" if trial.has_backward(dtype) else "results"
            place = "the simulator" if device == "cpu" else backends.backend_for(device).model
            print(
                f"{found.name}: {dtype} {passes} match in {len(found.samples)} samples on {place}"
            )


def _own_problems(files: list[Path], gpus: list[Gpu], test: bool) -> Iterator[str]:
    from baracuda_core.catalog.op_files.definition import Definition
    from baracuda_core.cli.trial import Trial

    seen: dict[str, Path] = {}
    for path in files:
        try:
            trial = Trial(Definition(path))
            if (first := seen.setdefault(trial.found.name, path)) != path:
                yield f"{path}: {trial.found.name} is also in {first}"
            _compile(trial, gpus)
            yield from (f"{path}: {problem}" for problem in (_test(trial) if test else ()))
        except BaracudaError as error:
            yield str(error) if str(error).startswith(str(path)) else f"{path}: {error}"


def _is_registry_file(path: Path) -> bool:
    from baracuda_core.catalog.reading import read_text_yaml

    try:
        data = read_text_yaml(path)
    except BaracudaError:
        return False
    return isinstance(data, dict) and "ops" in data


def check(
    path: Annotated[
        Path | None, typer.Argument(help="A file or folder; by default, our own registry.")
    ] = None,
    arch: Annotated[list[str] | None, typer.Option(help="Compile for these alone.")] = None,
    test: Annotated[bool, typer.Option(help="Run the kernels against the reference.")] = True,
) -> None:
    """Validate ops. Your own are also compiled, and tested on the GPU or else on a simulator."""
    from baracuda_core.catalog.validation import problems_in

    files = yaml_files(path or paths.REGISTRY)
    own = [file for file in files if not _is_registry_file(file)] if path else []
    count, problems = problems_in([file for file in files if file not in own])
    problems += _own_problems(own, [*map(typical_gpu, arch or TYPICAL)], test)
    total = f"{count + len(own)} entries in {len(files)} files: {len(problems)} problems"
    print(*problems, total, sep="\n")
    raise typer.Exit(bool(problems))
