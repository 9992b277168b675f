"""Rewrites the figures of a Markdown page, and draws its chart, from the benchmark's JSON.

The page marks each place with `<!-- NAME -->` and `<!-- end -->`.
"""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import inf, isfinite
from operator import attrgetter
from pathlib import Path
from typing import Any

import typer

from baracuda_bench.cost import Cost
from baracuda_bench.markdown import table
from baracuda_bench.measure import CHAINS_TARGET, Row, chains_apart, mean_speedup
from baracuda_bench.models import tables

_EAGER = "torch eager"
_MEAN_AND_WORST: tuple[Any, ...] = statistics.geometric_mean, min
_LOSING = 0.95  # of eager PyTorch's speed, in the sweeps


def _times(row: Row) -> list[str]:
    return [row.name, f"{row.ours_us:.1f}", f"{row.floor_us / row.ours_us:.0%}"]


def _over_eager(row: Row) -> float:
    return row.peers_us.get(_EAGER, row.peers_us[row.best_peer]) / row.ours_us


def _loses(row: Row) -> bool:
    return row.has_strong_peer and row.speedup < 1


def _targets(rows: Sequence[Row], mean_target: float | None = None) -> str:
    header = "workload", "ours, µs", "of copy rate", "best peer", "µs", "speed-up", "target"
    lines = (
        [
            *_times(row),
            *(row.best_peer, f"{row.peers_us[row.best_peer]:.1f}"),
            f"**{row.speedup:.3f}**" if _loses(row) else f"{row.speedup:.2f}",
            f"{row.target:.2f}" if row.met else f"**{row.target:.2f}, missed**",
        ]
        for row in rows
    )
    strong, lost = sum(row.has_strong_peer for row in rows), sum(map(_loses, rows))
    worst = 1 / min((row.speedup for row in rows if _loses(row)), default=1) - 1
    mean, goal = mean_speedup(rows), ""
    if mean_target:
        verdict = "meets" if mean >= mean_target else "**misses**"
        goal = f", which {verdict} its target of {mean_target}"
    summary = (
        f"{sum(row.met for row in rows)} of {len(rows)} rows meet their target. Over the {strong} "
        f"with a strong peer, the geometric mean of the speed-up is {mean:.2f}{goal}."
    )
    if lost:
        summary += f"\nWe lose {lost} rows, by {worst:.1%} at most; their speed-up is in bold."
    return f"{summary}\n\n{table(header, lines)}"


def _memory(rows: Iterable[Row]) -> str:
    def line(row: Row, peaks: dict[str, int]) -> list[str]:
        limit = f"{row.memory_target:.2f}" if isfinite(row.memory_target or inf) else ""
        return [
            *(row.name, f"{peaks['ours'] >> 20:,}", row.best_peer),
            *(f"{peaks[row.best_peer] >> 20:,}", f"{row.memory_share:.2f}"),
            limit if row.fits else f"**{limit}, missed**",
        ]

    header = "workload", "ours, MiB", "fastest peer", "MiB", "share", "at most"
    return table(header, (line(row, row.peak_bytes) for row in rows if row.peak_bytes))


def _overheads(costs: Iterable[Cost]) -> str:
    lines = (
        [
            *(cost.name, f"{cost.ours_us:,.1f}", f"{cost.peer_us:,.1f}" if cost.peer_us else ""),
            ("{:,.1f}" if cost.met else "**{:,.1f}, missed**").format(cost.limit_us)
            if cost.limit_us
            else "",
        ]
        for cost in costs
    )
    return table(("cost", "ours, µs", "the framework alone, µs", "limit, µs"), lines)


def _sweeps(rows: Sequence[Row]) -> str:
    family = attrgetter("family")
    summaries = []
    for name, group in groupby(sorted(rows, key=family), family):
        cases = [*group]
        share = statistics.median(row.floor_us / row.ours_us for row in cases)
        ratios = [_over_eager(row) for row in cases if row.has_strong_peer]
        shown = (f"{of(ratios):.2f}" if ratios else "" for of in _MEAN_AND_WORST)
        summaries.append((name, len(cases), f"{share:.0%}", *shown))
    header = "family", "cases", "of copy rate, median", "speed-up, geometric mean", "worst"
    lost = sorted((row for row in rows if _over_eager(row) < _LOSING), key=_over_eager)
    losses = table(
        ("workload", "ours, µs", "of copy rate", "speed-up"),
        ([*_times(row), f"{_over_eager(row):.2f}"] for row in lost),
    )
    return f"{table(header, summaries)}\n\nThese run at under {_LOSING} of its speed:\n\n{losses}"


def _draw(rows: Sequence[Row], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted((row for row in rows if row.has_strong_peer), key=attrgetter("speedup"))
    names = [row.name for row in rows]
    figure = Figure((9, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#3b7dd8" if row.met else "#e07b39" for row in rows]
    axes.barh(names, [row.speedup - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.target or 0 for row in rows], names, marker="|", color="black", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel(f"best peer's time / ours, {card}\nticks are targets; orange rows miss theirs")
    axes.tick_params("y", labelsize=8)
    axes.margins(y=0.01)
    figure.savefig(path, dpi=110)


def _ops(runs: Sequence[dict[str, Any]], chart: Path) -> dict[str, str]:
    rows = [Row(**row) for run in runs for row in run["rows"]]
    targeted, first = [row for row in rows if row.target], runs[0]
    versions = ", ".join(f"{name} {version}" for name, version in first["versions"].items())
    singles, chains = chains_apart(targeted)
    targets = _targets(singles)
    if chains:
        targets += f"\n\n### Fused chains\n\n{_targets(chains, CHAINS_TARGET)}"
    _draw(targeted, first["card"], chart)
    return {
        "machine": f"{first['card']}, copying at {first['copy_rate'] / 1e12:.2f} TB/s; {versions}.",
        "targets": targets,
        "memory": _memory(targeted),
        "overheads": _overheads(Cost(**cost) for run in runs for cost in run["overheads"]),
        "sweeps": _sweeps([row for row in rows if not row.target]),
    }


def main(page: Path, results: list[Path]) -> None:
    """RESULTS are `--output` files: of the benchmark and its sweeps, of the models, or of all."""
    runs: list[dict[str, Any]] = [json.loads(path.read_text()) for path in results]
    text, parts = page.read_text(), {}
    if of_models := [run for run in runs if "models" in run]:
        parts = tables.parts(tables.merged(of_models))
        if "<!-- models -->" not in text:  # a page may give the measures alone
            del parts["models"]
    if of_ops := [run for run in runs if "rows" in run]:
        parts |= _ops(of_ops, page.with_suffix(".png"))
    for name, part in parts.items():
        place = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not place:
            raise SystemExit(f"{page} has no <!-- {name} --> ... <!-- end -->")
        text = f"{text[: place.start(1)]}{part}\n{text[place.end(1) :]}"
    page.write_text(text)


if __name__ == "__main__":
    typer.run(main)
