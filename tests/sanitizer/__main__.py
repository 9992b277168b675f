"""Chooses the cases, compiles their kernels, runs them under each tool, and sums up."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from baracuda_core import backends, catalog
from baracuda_core.backends.cuda.absent import TYPICAL
from baracuda_core.backends.cuda.compiler import cubin_for
from baracuda_core.base.parallel import cores
from sanitizer import cases, reports, worker

_OURS = ("--kernel-name", "kns=_ZN2bc")
# initcheck must see every kernel, or what the others write would count as unwritten.
TOOLS = {
    "memcheck": (*_OURS, "--padding", "256", "--destroy-on-device-error", "kernel"),
    "racecheck": _OURS,
    "initcheck": (),
}
_COMMON = ("--report-api-errors", "no", "--show-backtrace", "device", "--print-limit", "20000")


def options():
    parser = argparse.ArgumentParser("scripts/sanitize")
    parser.add_argument("logs", nargs="?", type=Path, default=Path("build/sanitize"))
    parser.add_argument("--seconds", type=float, default=180, help="the limit for the whole run")
    parser.add_argument("--shards", type=int, default=max(cores() // 3, 1))
    parser.add_argument("--instances", type=int, default=5, help="of each template, at least")
    parser.add_argument("--tools", default=",".join(TOOLS))
    parser.add_argument("--ops", help="only these ops or families")
    parser.add_argument("--save", type=Path, help="choose the calls into a file, with no GPU")
    parser.add_argument("--cases", type=Path, help="a file that --save wrote")
    return parser.parse_args()


def chosen_cases(given, gpu):
    named = set((given.ops or "").split(","))
    ops = [op for op in catalog.all_ops() if not given.ops or named & {op.name, op.family}]
    return cases.choose(ops, gpu, given.instances)


def compile_ahead(kernels, arch):
    """One that does not compile is reported by the worker that meets it."""
    worker.with_line_numbers()
    with ProcessPoolExecutor(cores(), get_context("fork")) as pool:
        for kernel in kernels:
            pool.submit(cubin_for, kernel, arch)


def start(program, tool, logs, shard, device):
    stem = logs / f"{tool}-{shard}"
    command = [program, "--tool", tool, *_COMMON, *TOOLS[tool], sys.executable, "-m"]
    command += [worker.__name__, f"{stem}.pickle", f"{stem}.jsonl", device]
    # Each tensor is then a cudaMalloc of its exact size, and not a part of a cached block.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    Path(f"{stem}.jsonl").write_text("")
    with open(f"{stem}.log", "w") as log:
        return subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )


def summary(tool, logs, shards, wanted):
    """Lines to print, and whether the tool ran every template and found nothing."""
    kernels, problems, found, done = set(), [], Counter(), 0
    for shard in range(shards):
        log = (logs / f"{tool}-{shard}.log").read_text(errors="replace")
        lines = (logs / f"{tool}-{shard}.jsonl").read_text().splitlines()
        records = [json.loads(line) for line in lines if line.endswith("}")]
        ended = [record for record in records if "kernels" in record]
        done += len(ended)
        kernels.update(tuple(kernel) for r in ended if not r["error"] for kernel in r["kernels"])
        problems += [f"raised: {r['error'][:300]}" for r in ended if r["error"]][:5]
        found += reports.findings(log)
        if not records or "started" in records[-1] or not reports.is_complete(log):
            last = records[-1].get("started", "its end") if records else log[-400:]
            problems.append(f"shard {shard} stopped at: {last[-400:]}")
    covered = {template for template, _ in kernels}
    if wanted - covered:
        problems.append(f"not run: {', '.join(sorted(wanted - covered))}")
    problems += [f"{n} x {kernel}: {what} {at}" for (kernel, what, at), n in sorted(found.items())]
    head = (
        f"{tool}: {done} calls, {len(kernels)} kernels, {len(wanted & covered)} of {len(wanted)} "
        f"templates, {found.total()} reports"
    )
    return [head, *(f"  {problem}" for problem in problems)], not problems


def main():
    given, began = options(), time.monotonic()
    if given.save:
        cases.save(chosen_cases(given, TYPICAL["sm_90a"]), given.save)
        return
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    device = backends.default_device()
    if not program or device == "cpu":
        sys.exit("this needs a GPU, and the CUDA toolkit's compute-sanitizer on PATH")
    backend = backends.backend_for(device)
    chosen = cases.load(given.cases) if given.cases else chosen_cases(given, backend.gpu)
    kernels = list({kernel: None for case in chosen for kernel in case.kernels})
    wanted = {*map(cases.template_of, kernels)} if given.ops else cases.declared_templates()

    given.logs.mkdir(parents=True, exist_ok=True)
    tools = given.tools.split(",")
    for tool in tools:
        own = [case for case in chosen if tool not in case.unfit_tools]
        for shard in range(given.shards):
            cases.save(own[shard :: given.shards], given.logs / f"{tool}-{shard}.pickle")
    running = [
        start(program, tool, given.logs, shard, device)
        for tool in tools
        for shard in range(given.shards)
    ]
    print(f"{len(chosen)} calls chosen in {time.monotonic() - began:.0f} s", flush=True)
    try:
        compile_ahead(kernels, backend.compile_target)  # while the workers start up
        while any(p.poll() is None for p in running) and time.monotonic() < began + given.seconds:
            time.sleep(0.2)
    finally:
        for process in running:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        for tool in tools:
            for shard in range(given.shards):
                (given.logs / f"{tool}-{shard}.pickle").unlink()

    results = [summary(tool, given.logs, given.shards, wanted) for tool in tools]
    lines = [f"{backend.model}, {time.monotonic() - began:.0f} s"]
    lines += [line for found, _ in results for line in found]
    (given.logs / "summary.txt").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    sys.exit(not all(clean for _, clean in results))


if __name__ == "__main__":
    main()
