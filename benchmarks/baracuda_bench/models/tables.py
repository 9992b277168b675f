"""The figures of the models, and the measures that they are held to, as Markdown."""

from collections.abc import Callable, Iterable
from statistics import geometric_mean
from typing import Any

from baracuda_bench.markdown import table

Runs = dict[str, dict[str, Any]]  # a model's, by variant
_PEERS = "eager", "inductor", "inductor+masks", "inductor+graphs", "liger"
_OURS = "patch", "compile", "compile+graphs", "patch+compile", "patch+compile+graphs"
_COMPILED = "inductor", "compile", "patch+compile"
_TOLERANCES = {"loss": 0.02, "gradient_norm": 0.1}  # relative to eager's, which is in bf16 too


def merged(results: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """A later run of a variant replaces an earlier one."""
    models: dict[str, Any] = {}
    for result in results:
        for name, model in result["models"].items():
            earlier = models.get(name, {}).get("runs", {})
            models[name] = {**model, "runs": earlier | model["runs"]}
    return models


def fault(runs: Runs, variant: str) -> str | None:
    """Why a run does not count."""
    run, eager = runs[variant], runs.get("eager", {})
    if "step_ms" not in run:
        return "failed"
    if "loss" not in eager:
        return "unchecked"
    near = (abs(run[key] - eager[key]) <= x * abs(eager[key]) for key, x in _TOLERANCES.items())
    return None if all(near) else "differs"


def _best(runs: Runs, variants: Iterable[str], key: str = "step_ms") -> float | None:
    """The figure of the fastest run that counts."""
    sound = [runs[name] for name in variants if name in runs and not fault(runs, name)]
    return min(sound, key=lambda run: run["step_ms"]).get(key) if sound else None


def _ratio(runs: Runs, over: Iterable[str], under: Iterable[str], key: str = "step_ms") -> Any:
    a, b = _best(runs, over, key), _best(runs, under, key)
    return a / b if a and b else None


def _measures(models: dict[str, Any]) -> str:
    def line(
        name: str,
        sides: tuple[Any, ...],
        target: str,
        meets: Callable[[list[float]], bool],
        only_language: bool = False,
    ) -> list[str]:
        runs = [m["runs"] for m in models.values() if m["language"] or not only_language]
        found = [ratio for each in runs if (ratio := _ratio(each, *sides))]
        if not found:
            return [name, "", target, "not measured"]
        verdict = "met" if meets(found) else "**missed**"
        if len(found) < len(runs):
            verdict += f", on {len(found)} of {len(runs)} models only"
        spread = f"{geometric_mean(found):.2f} ({min(found):.2f} to {max(found):.2f})"
        return [name, spread, target, verdict]

    def at_least(name: str, limit: float, *sides: Any, **only: bool) -> list[str]:
        return line(name, sides, f"{limit} on each", lambda found: min(found) >= limit, **only)

    def at_most(name: str, limit: float, *sides: Any, **only: bool) -> list[str]:
        target = f"at most {limit} on each"
        return line(name, sides, target, lambda found: max(found) <= limit, **only)

    lines = (
        line(
            "our best way over the best of eager, torch.compile and Liger",
            (_PEERS, _OURS),
            "1.1 as a mean, and 0.95 on each",
            lambda found: geometric_mean(found) >= 1.1 and min(found) >= 0.95,
        ),
        at_least("`patch` over eager", 1.0, ["eager"], ["patch"]),
        at_least("`patch` over Liger", 1.1, ["liger"], ["patch"], only_language=True),
        at_most(
            "peak memory of our best way, as a share of Liger's",
            *(1.0, _OURS, ["liger"], "peak_gib"),
            only_language=True,
        ),
        at_most(
            "cold time to the first compiled step, as a share of Inductor's",
            *(0.5, ["compile"], ["inductor"], "first_s"),
        ),
        at_least("`enable()` over eager", 0.8, ["eager"], ["enable"]),
    )
    return table(("measure", "geometric mean (range)", "target", ""), lines)


def _figures(models: dict[str, Any], key: str, variants: Iterable[str]) -> tuple[Any, Any]:
    def cell(runs: Runs, variant: str) -> str:
        if variant not in runs:
            return ""
        figure, why = runs[variant].get(key), fault(runs, variant)
        return ", ".join(filter(None, [figure and f"{figure:.1f}", why and f"**{why}**"]))

    shown = [name for name in variants if any(name in m["runs"] for m in models.values())]
    return shown, [[m["title"], *(cell(m["runs"], v) for v in shown)] for m in models.values()]


def parts(models: dict[str, Any]) -> dict[str, str]:
    everything = *_PEERS, *_OURS, "enable"
    shown, lines = _figures(models, "step_ms", everything)
    for line, model in zip(lines, models.values()):
        ratio = _ratio(model["runs"], _PEERS, _OURS)
        line.append(f"{ratio:.2f}" if ratio else "")
    tables = [table(("a step, ms", *shown, "speed-up"), lines)]
    for title, key, variants in (
        ("peak memory, GiB", "peak_gib", everything),
        ("the first step, cold, s", "first_s", _COMPILED),
    ):
        shown, lines = _figures(models, key, variants)
        if shown:
            tables.append(table((title, *shown), lines))
    return {"measures": _measures(models), "models": "\n\n".join(tables)}
