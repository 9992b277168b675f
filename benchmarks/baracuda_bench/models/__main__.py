"""python -m baracuda_bench.models --help"""

import json
import logging
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

# Jobs are forked from this process with its imports made, so it must never start CUDA.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

import transformers
import typer

from baracuda_bench.models import tables
from baracuda_bench.models.cases import CASES, tiny
from baracuda_bench.models.run import Run, describe_card
from baracuda_bench.models.scheduler import Job, Scheduler
from baracuda_bench.models.variants import VARIANTS
from baracuda_bench.versions import versions
from baracuda_core.base.files import publish

_OUT_OF_MEMORY = re.compile("out.?of.?memory|ALLOC_FAILED|ALLOCATION_FAILED", re.IGNORECASE)
_USUAL = ",".join(name for name, variant in VARIANTS.items() if not variant.optional)
_CORES = len(os.sched_getaffinity(0))


def _chosen(names: str, known: Collection[str]) -> list[str]:
    given = {name.strip() for name in names.split(",")}
    if unknown := given - set(known):
        raise typer.BadParameter(f"{min(unknown)!r} is none of {', '.join(known)}")
    return [name for name in known if name in given]


def _machine(device: str) -> tuple[Any, str, float]:
    """How to start a process that can use the card, its name, and its free memory."""
    if device == "cpu":
        return multiprocessing.get_context("fork"), "no card, and tiny models", 80.0
    for method in "fork", "spawn":  # an import that starts CUDA rules out the first
        context, job = multiprocessing.get_context(method), Job(describe_card, 0, 0)
        list(Scheduler(context, 1, 0, 60, float("inf"), [job]).finished())
        if "error" not in job.results:
            return context, job.results["card"], job.results["gib"]
        print(f"no GPU after a {method}: {_summary(job.results)}", flush=True)
    raise SystemExit("the benchmark needs a GPU; --device cpu tries it on tiny models")


def _summary(results: dict[str, Any]) -> str:
    shown = "step_ms", "peak_gib", "first_s", "loss", "gradient_norm", "graphs"
    figures = [f"{key} {results[key]:.4g}" for key in shown if results.get(key) is not None]
    error = results.get("error", "")
    *_, cause = error, *re.findall(r"^[\w.]+: .*", error, re.MULTILINE)
    return ", ".join(filter(None, [*figures, cause[:200]]))


def main(
    models: Annotated[str, typer.Option(help="Separated by commas.")] = ",".join(CASES),
    variants: Annotated[str, typer.Option(help=f"Some of {', '.join(VARIANTS)}.")] = _USUAL,
    output: Annotated[Path | None, typer.Option(help="JSON, written as results arrive.")] = None,
    keep: Annotated[Path | None, typer.Option(help="An earlier output, to add to.")] = None,
    profile: Annotated[bool, typer.Option(help="Add each step's kernels to the output.")] = False,
    deadline: Annotated[float, typer.Option(help="Seconds for all runs.")] = 3600,
    limit: Annotated[float, typer.Option(help="Seconds for one run, less its waits.")] = 300,
    seconds: Annotated[float, typer.Option(help="For how long each run is timed.")] = 0.25,
    jobs: Annotated[int, typer.Option(min=1, help="Processes side by side.")] = _CORES,
    device: Annotated[str, typer.Option(help="cpu tries the command on tiny models.")] = "cuda",
) -> None:
    """Times forward and backward passes of whole models, each way on the same card."""
    started = time.monotonic()
    [device], ways = _chosen(device, ("cuda", "cpu")), _chosen(variants, VARIANTS)
    cases = {name: CASES[name] for name in _chosen(models, CASES)}
    earlier = [json.loads(keep.read_text())] if keep else []
    transformers.logging.set_verbosity(logging.ERROR)
    for case in cases.values():
        getattr(transformers, case.model)
    if "lora" in cases and find_spec("peft"):
        import_module("peft")
    context, card, gib = _machine(device)
    entries: dict[str, Any] = {
        name: {"title": case.title, "language": case.is_language, "runs": {}}
        for name, case in cases.items()
    }
    result = {"card": card, "versions": versions(), "models": entries}
    print(f"{card}; {result['versions']}", flush=True)

    def save() -> dict[str, Any]:
        known = tables.merged([*earlier, result])
        if output:
            publish(output, json.dumps({**result, "models": known}, indent=1).encode())
        return known

    save()
    scheduler = Scheduler(context, jobs, gib, limit, started + deadline)
    runs: dict[Job, tuple[str, Run]] = {}

    def submit(name: str, run: Run) -> None:
        job = Job(run, run.least_gib, run.most_gib)
        runs[job] = name, run
        scheduler.waiting.append(job)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        threads = max(min(4, _CORES), _CORES // jobs)
        for way in ways:
            for name, case in cases.items():
                # Each compiler starts with empty caches. The other variants fill one together.
                caches = Path(folder, f"{name}-{way}" if VARIANTS[way].backend else "shared")
                if way != "liger" or case.is_language:
                    sized = tiny(case) if device == "cpu" else case
                    submit(name, Run(sized, way, device, caches, threads, seconds, profile))
        for job in scheduler.finished():
            (name, run), found = runs[job], job.results
            if run.margin > 1:
                found.pop("first_s", None)  # its caches were no longer empty
            elif _OUT_OF_MEMORY.search(found.get("error", "")) and "step_ms" not in found:
                submit(name, replace(run, margin=1.6))
            entries[name]["runs"][run.variant] = found
            save()
            elapsed = time.monotonic() - started
            print(f"{elapsed:4.0f} s  {name}, {run.variant}: {_summary(found)}", flush=True)
    known = save()
    print(*reversed(tables.parts(known).values()), sep="\n\n")
    faults = (tables.fault(known[name]["runs"], run.variant) for name, run in runs.values())
    raise typer.Exit(any(faults))


if __name__ == "__main__":
    typer.run(main)
