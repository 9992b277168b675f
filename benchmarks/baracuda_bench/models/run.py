"""One variant of one model, in a process of its own."""

import os
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
from torch._dynamo.callback import callback_handler
from torch._dynamo.utils import counters

import baracuda_torch as bt
from baracuda_bench.cost import wait
from baracuda_bench.models.cases import Case, batch_of, model_of
from baracuda_bench.models.scheduler import Line, Need
from baracuda_bench.models.variants import VARIANTS, liger_autotuners
from baracuda_bench.timing import batch_seconds

_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "BARACUDA_CACHE_DIR", "CUDA_CACHE_PATH"
_CONTEXT_GIB = 0.8  # with the libraries' kernels and workspaces
_LEAST_STEPS = 3


def describe_card(line: Line) -> None:
    torch.ones(1, device="cuda").item()
    line.report(card=torch.cuda.get_device_name(), gib=torch.cuda.mem_get_info()[0] / 2**30)


def kernels(
    step: Callable[[], Any], quiet: Callable[[], AbstractContextManager[Any]] = nullcontext
) -> list[tuple[float, int, str]]:
    """Total milliseconds, count and name, the longest first. With no GPU, of the host's ops."""
    activity, on_card = torch.profiler.ProfilerActivity, torch.cuda.is_available()
    activities = [activity.CUDA if on_card else activity.CPU]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile, quiet():
        step()
        wait()
    times = (
        (each.self_device_time_total if on_card else each.self_cpu_time_total, each)
        for each in profile.key_averages()
        if each.device_type.name == activities[0].name
    )
    return sorted(((round(us / 1e3, 3), x.count, x.key[:200]) for us, x in times), reverse=True)


@dataclass
class Run:
    case: Case
    variant: str
    device: str
    caches: Path
    compile_threads: int
    seconds: float
    profile: bool
    margin: float = 1.0  # over the memory that it is expected to need

    @property
    def least_gib(self) -> float:
        return _CONTEXT_GIB + self.case.weights_gib

    @property
    def most_gib(self) -> float:
        share = VARIANTS[self.variant].memory if self.case.is_language else 1
        return self.least_gib + self.margin * share * self.case.step_gib

    def _prepare_compiler(self, line: Line) -> None:
        """Both passes compile before the step's memory is taken, and Inductor tunes in quiet."""

        def compiled(_: Any) -> None:
            if counters["stats"]["unique_graphs"] and line.need is Need.CORE:
                line.ask(Need.CARD, self.most_gib)

        torch._functorch.config.force_non_lazy_backward_lowering = True
        callback_handler.register_end_callback(compiled)
        if VARIANTS[self.variant].backend == "inductor":
            from torch._inductor.runtime.triton_heuristics import CachingAutotuner

            torch._inductor.config.compile_threads = self.compile_threads
            tuner: Any = CachingAutotuner
            tuner.benchmark_all_configs = line.having(Need.QUIET_CARD)(tuner.benchmark_all_configs)

    def _prepare_kernels(self, line: Line, step: Callable[[Any], Any], batch: Any) -> None:
        """A small step compiles most kernels, while little memory is held."""
        cut = (slice(1), slice(256)) if self.case.is_language else slice(4)
        line.ask(Need.CORE, min(self.least_gib + self.case.weights_gib + 2, self.most_gib))
        step({name: x[cut] for name, x in batch.items()})
        for kernel in liger_autotuners():  # to tune again at the full size
            kernel.cache.clear()
            kernel._bench = line.having(Need.QUIET_CARD)(kernel._bench)

    def __call__(self, line: Line) -> None:
        os.environ.update({name: str(self.caches / name) for name in _CACHES})
        variant, on_card = VARIANTS[self.variant], self.device == "cuda"
        model, batch = model_of(self.case, self.device), batch_of(self.case, self.device)
        torch.cuda.empty_cache()
        started = line.ask(Need.CORE)
        if (report := variant.change(model)) is not None:
            line.report(report=str(report))
        forward = model
        if variant.backend:
            self._prepare_compiler(line)
            forward = torch.compile(model, backend=variant.backend, mode=variant.mode)
        routed: list[Any] = [None]

        def step(batch: dict[str, torch.Tensor] = batch) -> Any:
            if variant.mode:
                torch.compiler.cudagraph_mark_step_begin()
            model.zero_grad()
            with bt.enable() if variant.enabled else nullcontext() as routed[0]:
                loss = forward(**batch).loss
                loss.backward()
            return loss.detach()

        if not variant.backend:
            self._prepare_kernels(line, step, batch)
            model.zero_grad()
            torch.cuda.empty_cache()
            line.ask(Need.CORE, self.least_gib)
            line.ask(Need.CARD, self.most_gib)
        loss = float(step())
        wait()
        first_s = line.ask(Need.CARD, self.most_gib) - started
        norms = [p.grad.norm(dtype=torch.float32) for p in model.parameters() if p.grad is not None]
        line.report(first_s=first_s, loss=loss, gradient_norm=float(torch.stack(norms).norm()))
        if variant.backend:
            line.report(
                graphs=counters["stats"]["unique_graphs"], breaks=[*counters["graph_break"]]
            )
        if variant.enabled:
            line.report(report=str(routed[0]))
        if on_card:
            torch.cuda.reset_peak_memory_stats()
        for _ in range(3 if variant.mode else 0):  # in which the graphs are captured
            step()
        with line.having(Need.QUIET_MACHINE):
            step()  # while the work that others had queued drains
            times: list[float] = []
            while len(times) < _LEAST_STEPS or sum(times) < self.seconds:
                times.append(batch_seconds(step, wait, 1))
        line.report(
            step_ms=1e3 * statistics.median(times),
            steps_ms=[round(1e3 * each, 2) for each in times],
            peak_gib=torch.cuda.max_memory_allocated() / 2**30 if on_card else None,
        )
        if self.profile:
            line.report(kernels=kernels(step, partial(line.having, Need.QUIET_CARD)))
