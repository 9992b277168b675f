"""Runs the benchmark, and prints a table. `baracuda bench` calls it."""

import json
import os
import re
import traceback
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from baracuda_bench.measure import CHAINS_TARGET, Row, chains_apart, mean_speedup, measure
from baracuda_bench.overhead import costs
from baracuda_bench.timing import copy_rate
from baracuda_bench.versions import versions
from baracuda_bench.warm import warm
from baracuda_bench.workload import all_workloads


def _line(row: Row) -> str:
    verdict = "" if row.target is None else f"{row.target:4.2f} {'met' if row.met else 'MISSED'}"
    if row.peak_bytes:
        verdict += f", {row.peak_bytes['ours'] >> 20} MiB, {row.memory_share:.2f} of the peer's"
    return (
        f"{row.name[:58]:58} {row.ours_us:8.1f} {row.floor_us / row.ours_us:5.0%} "
        f"{row.best_peer:>13} {row.peers_us[row.best_peer]:8.1f} {row.speedup:5.2f} {verdict}"
    )


def main(
    match: Annotated[str, typer.Argument(help="A regular expression over name and family.")] = "",
    sweeps: Annotated[
        bool, typer.Option(help="The sweeps, and not the rows with targets.")
    ] = False,
    only_eager: Annotated[bool, typer.Option(help="Leave out the peers that compile.")] = False,
    overheads: Annotated[bool, typer.Option(help="Host costs too.")] = True,
    jobs: Annotated[int, typer.Option(help="First compile the peers in so many processes.")] = 0,
    output: Annotated[Path | None, typer.Option(help="Write the figures as JSON.")] = None,
) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path.home() / ".cache" / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU, and a CUDA build of PyTorch")
    chosen = [
        workload
        for workload in all_workloads()
        if (workload.target is None) == sweeps
        and re.search(match, f"{workload.name} {workload.family}")
    ]
    if jobs:
        warm([workload.name for workload in chosen], jobs)
    rate, rows = copy_rate(), []
    failures: list[str] = []
    report: dict[str, Any] = {
        "card": torch.cuda.get_device_name(),
        "copy_rate": rate,
        "versions": versions(),
    }
    report.update(rows=[], overheads=[], failures=failures)
    print(f"{report['card']}: copies at {rate / 1e12:.2f} TB/s; {report['versions']}")

    def save() -> None:
        if output:
            output.write_text(json.dumps(report, indent=1))

    for cost in costs() if overheads and not sweeps else ():
        peer = f" (peer {cost.peer_us:.1f})" if cost.peer_us else ""
        limit = f", limit {cost.limit_us:.1f}" if cost.limit_us else ""
        print(f"{cost.name:58} {cost.ours_us:10.1f} us{limit}{peer}{'' if cost.met else ' MISSED'}")
        report["overheads"].append(cost._asdict())
    print(f"{'workload':58} {'ours us':>8} {'copy':>5} {'best peer':>13} {'us':>8} ratio target")
    for workload in chosen:
        try:
            rows.append(measure(workload, rate, only_eager))
        except Exception:
            failures.append(workload.name)
            print(f"{workload.name}: FAILED\n{traceback.format_exc(limit=-3)[-900:]}", flush=True)
        else:
            print(_line(rows[-1]), *rows[-1].notes, sep="\n    ", flush=True)
            report["rows"].append(rows[-1]._asdict())
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 3:
            torch.cuda.empty_cache()
        save()
    save()
    singles, chains = chains_apart([row for row in rows if row.has_strong_peer])
    if singles:
        print(f"geometric mean, over strong peers: {mean_speedup(singles):.2f}")
    if chains:
        mean = mean_speedup(chains)
        verdict = f"target {CHAINS_TARGET} {'met' if mean >= CHAINS_TARGET else 'MISSED'}"
        print(f"geometric mean of {len(chains)} chains: {mean:.2f}, {verdict}")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
