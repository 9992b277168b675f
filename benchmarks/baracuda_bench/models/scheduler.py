"""Runs jobs side by side, a process each, and stops the others while one of them measures.

Compiling needs cores and timing needs quiet, so a job says what it needs next and waits for it.
Its clock runs only while it does.
"""

import ctypes
import faulthandler
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from multiprocessing.connection import Connection, wait
from typing import Any


class Need(IntEnum):
    CORE = 0
    CARD = 1
    QUIET_CARD = 2
    QUIET_MACHINE = 3


_QUIET_SECONDS = 30  # after which a job that holds up the others is taken to hang
_TICK_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1


class Line:
    """A job's end of its pipe to the scheduler."""

    def __init__(self, pipe: Connection, gib: float) -> None:
        self._pipe, self.need, self.gib = pipe, Need.CORE, gib

    def report(self, **results: Any) -> None:
        self._pipe.send(results)

    def ask(self, need: Need, gib: float | None = None) -> float:
        """Waits for `need`, and for so much of the card's memory in all. Gives the job's clock."""
        self.need, self.gib = need, self.gib if gib is None else gib
        self._pipe.send((need, self.gib))
        return float(self._pipe.recv())

    @contextmanager
    def having(self, need: Need) -> Iterator[None]:
        before = self.need
        self.ask(need)
        try:
            yield
        finally:
            self.ask(before)


@dataclass(eq=False)
class Job:
    work: Callable[[Line], None]
    least_gib: float  # held from the start, and whenever it waits for more
    most_gib: float
    results: dict[str, Any] = field(default_factory=dict)


def _serve(job: Job, pipe: Connection) -> None:
    os.setpgid(0, 0)  # a compiler's own processes stop and end with it
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    faulthandler.enable(2, all_threads=False)
    line = Line(pipe, job.least_gib)
    try:
        line.ask(Need.CORE)
        job.work(line)
    except Exception:
        line.report(error=traceback.format_exc(-12)[-6000:])
    pipe.send(None)
    signal.pause()


class _Running:
    def __init__(self, job: Job, context: Any) -> None:
        self.job, self.need, self.gib = job, Need.CORE, job.least_gib
        self.asked: tuple[Need, float] | None = None
        self.clock = self.granted_at = 0.0
        self.stopped = self.ended = False
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(job, theirs))
        self.process.start()
        theirs.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            try:
                os.killpg(self.process.pid, number)
            except ProcessLookupError:  # it has no group yet
                os.kill(self.process.pid, number)

    def stop(self, stopped: bool) -> None:
        if stopped != self.stopped and not self.ended:
            self.stopped = stopped
            self._signal(signal.SIGSTOP if stopped else signal.SIGCONT)

    def end(self, error: str | None = None) -> None:
        if not self.ended:
            self._signal(signal.SIGKILL)
            self.ended, self.need, self.asked = True, Need.CORE, None
            if error:
                self.job.results.setdefault("error", error)

    def receive(self) -> None:
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            return self.end("its process died")
        if message is None:
            self.end()
        elif isinstance(message, dict):
            self.job.results.update(message)
        else:
            self.asked, self.need, self.gib = message, Need.CORE, min(self.gib, message[1])

    def grant(self) -> None:
        assert self.asked
        (self.need, self.gib), self.asked, self.granted_at = self.asked, None, self.clock
        with suppress(OSError):  # `receive` will find that it died
            self.pipe.send(self.clock)


def _conflict(a: Need, b: Need) -> bool:
    return max(a, b) is Need.QUIET_MACHINE or (max(a, b) is Need.QUIET_CARD and min(a, b) > 0)


@dataclass
class Scheduler:
    context: Any  # of multiprocessing
    processes: int
    gib: float
    job_seconds: float
    deadline: float  # by `time.monotonic`
    waiting: list[Job] = field(default_factory=list)
    _running: list[_Running] = field(default_factory=list)
    _then: float = field(default_factory=time.monotonic)

    def _free_gib(self) -> float:
        return self.gib - sum(each.gib for each in self._running)

    def _may_start(self, job: Job) -> bool:
        """The banker's rule: with the others at their least, any job can have its most."""
        jobs = [job, *(each.job for each in self._running)]
        most = sum(j.least_gib for j in jobs) + max(j.most_gib - j.least_gib for j in jobs)
        fits = most <= self.gib and job.least_gib <= self._free_gib()
        return len(jobs) == 1 or (fits and len(jobs) <= self.processes)

    def _arbitrate(self) -> None:
        running, short = self._running, False
        for each in running:
            if each.asked:
                need, gib = each.asked
                # Memory goes to the oldest first, or the largest jobs would all be left to the end.
                if gib > each.gib and len(running) > 1:
                    short = short or gib - each.gib > self._free_gib()
                    if short:
                        continue
                if need <= Need.CARD or all(other.need <= Need.CARD for other in running):
                    each.grant()
        first = max(running, key=lambda each: each.need, default=None)
        for each in running:
            each.stop(first is not None and each is not first and _conflict(each.need, first.need))
        quiet = first is not None and first.need is Need.QUIET_MACHINE
        if not quiet and (job := next(filter(self._may_start, self.waiting), None)):
            self.waiting.remove(job)
            running.append(_Running(job, self.context))

    def _pass_time(self) -> None:
        # A stopped job may have written half a message, so it is not heard.
        live = [each for each in self._running if not (each.ended or each.stopped)]
        ready = wait([each.pipe for each in live], _TICK_SECONDS)
        now = time.monotonic()
        for each in live:
            each.clock += 0 if each.asked else now - self._then
            if each.pipe in ready:
                each.receive()
            if each.clock > self.job_seconds:
                each.end(f"unfinished after {self.job_seconds:g} s")
            elif each.need > Need.CARD and each.clock - each.granted_at > _QUIET_SECONDS:
                each.end(f"a measurement took over {_QUIET_SECONDS} s")
        self._then = now

    def finished(self) -> Iterator[Job]:
        """Every job, as it ends. More may join `waiting` meanwhile."""
        try:
            while (self.waiting or self._running) and time.monotonic() < self.deadline:
                self._arbitrate()
                self._pass_time()
                # A process holds its memory on the card until it is gone.
                for each in [x for x in self._running if x.ended and not x.process.is_alive()]:
                    self._running.remove(each)
                    yield each.job
        finally:
            for each in self._running:
                each.end("unfinished at the deadline")
        yield from (each.job for each in self._running)
        while self.waiting:
            self.waiting[0].results["error"] = "not started by the deadline"
            yield self.waiting.pop(0)
