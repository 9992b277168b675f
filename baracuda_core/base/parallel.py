"""Work that releases the GIL, such as compiling, on every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from baracuda_core.base import forks

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[*map(function, items)]`, with the same error: that of the first item to have one.

    No thread outlives the call, which a fork waits for, so `function` must not itself hold forks
    off. A ThreadPoolExecutor would not do: it refuses work once the main thread has ended, and
    takes a lock of its own at each fork.
    """
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def work() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except Exception as error:
                errors[index] = error

    threads = []
    with forks.held_off():
        try:
            with suppress(RuntimeError):  # no thread starts at exit, or past the system's limit
                for _ in range(min(cores(), len(waiting)) - 1):
                    thread = threading.Thread(target=work, name="baracuda-compile")
                    thread.start()
                    threads.append(thread)
            work()
        finally:
            waiting.clear()  # after an interrupt
            for thread in threads:
                thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(results))]
