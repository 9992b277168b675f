"""The benchmark of models: its scheduler, its verdicts, and the command on tiny models."""

import json
import multiprocessing
import os
import subprocess
import sys
import time

import pytest

from baracuda_bench import report
from baracuda_bench.models import tables
from baracuda_bench.models.scheduler import Job, Need, Scheduler

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def results(jobs, gib=10, limit=20, seconds=60):
    scheduler = Scheduler(FORK, 3, gib, limit, time.monotonic() + seconds, [*jobs])
    assert {*scheduler.finished()} == {*jobs}
    return [job.results for job in jobs]


@pytest.mark.parametrize(
    "other, quiet, stops",
    [
        (Need.CORE, Need.QUIET_MACHINE, True),
        (Need.CARD, Need.QUIET_CARD, True),
        (Need.CORE, Need.QUIET_CARD, False),
    ],
)
def test_a_measurement_stops_the_others_and_their_clocks(other, quiet, stops):
    ticks, done = FORK.RawValue("i"), FORK.RawValue("i")

    def ticking(line):
        clock, start = line.ask(other), time.monotonic()
        while not done.value:
            ticks.value += 1
            time.sleep(0.001)
        line.report(lost=(time.monotonic() - start) - (line.ask(other) - clock))

    def measuring(line):
        while not ticks.value:
            time.sleep(0.01)
        with line.having(quiet):
            time.sleep(0.2)
            before = ticks.value
            time.sleep(0.5)
            line.report(stopped=ticks.value == before)
        done.value = 1

    first, second = results([Job(ticking, 1, 1), Job(measuring, 1, 1)])
    assert second == {"stopped": stops} and (first["lost"] > 0.6) == stops


def test_jobs_that_do_not_fit_together_take_turns():
    def holding(line):
        line.ask(Need.CARD, 7)
        start = time.monotonic()
        time.sleep(0.1)
        line.report(span=(start, time.monotonic()))

    spans = sorted(found["span"] for found in results([Job(holding, 2, 7) for _ in range(4)]))
    assert all(a[1] <= b[0] for a, b in zip(spans, spans[1:]))  # noqa: RUF007


def test_a_failure_costs_one_job():
    def hanging(line):
        line.report(loss=1)
        line.ask(Need.QUIET_MACHINE)
        time.sleep(60)

    works = hanging, lambda _: os._exit(1), lambda _: 1 / 0, lambda line: line.report(loss=2)
    hung, died, raised, sound = results([Job(work, 1, 1) for work in works], limit=1)
    assert hung == {"loss": 1, "error": "unfinished after 1 s"}
    assert died == {"error": "its process died"} and sound == {"loss": 2}
    assert "ZeroDivisionError" in raised["error"]


def test_deadline():
    found = results([Job(lambda _: time.sleep(60), 6, 6) for _ in range(2)], seconds=0.3)
    errors = [each["error"] for each in found]
    assert errors == ["unfinished at the deadline", "not started by the deadline"]


def run(step_ms, loss=5.0, **more):
    return {"step_ms": step_ms, "loss": loss, "gradient_norm": 2.0, **more}


def test_only_runs_that_agree_with_eager_count(tmp_path):
    text = {
        "eager": run(100),
        "inductor": run(80, first_s=40),
        "liger": run(60, peak_gib=10),
        "patch": run(50, peak_gib=11),
        "compile": run(70, first_s=10),
        "patch+compile": run(1, loss=float("nan")),
        "enable": {"error": "its process died"},
    }
    images = {"eager": run(30), "patch": run(20), "enable": run(60)}
    first = {
        "text": {"title": "Text", "language": True, "runs": text},
        "images": {"title": "Images", "language": False, "runs": images},
    }
    second = {"images": {**first["images"], "runs": {"patch": run(25)}}}
    page, paths = tmp_path / "page.md", [tmp_path / "first.json", tmp_path / "second.json"]
    for path, models in zip(paths, (first, second)):
        path.write_text(json.dumps({"models": models}))
    page.write_text("<!-- measures -->\n<!-- end -->\n<!-- models -->\n<!-- end -->\n")
    report.main(page, paths)
    for part in (
        "| Text | 100.0 | 80.0 | 60.0 | 50.0 | 70.0 | 1.0, **differs** | **failed** | 1.20 |",
        "| 1.20 (1.20 to 1.20) | 1.1 as a mean, and 0.95 on each | met |",
        "| 1.55 (1.20 to 2.00) | 1.0 on each | met |",
        "| 1.10 (1.10 to 1.10) | at most 1.0 on each | **missed** |",
        "| 0.25 (0.25 to 0.25) | at most 0.5 on each | met, on 1 of 2 models only |",
        "| 0.50 (0.50 to 0.50) | 0.8 on each | **missed**, on 1 of 2 models only |",
    ):
        assert part in page.read_text()


def test_command(tmp_path):
    output, variants = tmp_path / "models.json", "eager,patch,compile,enable"
    options = f"--device cpu --seconds 0 --profile --models llama,resnet --variants {variants}"
    command = [sys.executable, "-m", "baracuda_bench.models", *options.split(), "--output", output]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for model in json.loads(output.read_text())["models"].values():
        runs = model["runs"]
        assert not any(tables.fault(runs, name) for name in variants.split(","))
        assert all(each["kernels"] and each["first_s"] > 0 for each in runs.values())
        assert "changed" in runs["patch"]["report"] and runs["compile"]["graphs"] == 1
