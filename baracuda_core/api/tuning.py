"""Autotuning: racing the SKUs and algorithms that qualify, and keeping the winner on disk.

A result is one JSON file, named for the call, the device and the library versions.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from baracuda_core import _native
from baracuda_core.api.memory import empty
from baracuda_core.api.streams import current_stream
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda.cache import key_of
from baracuda_core.backends.cuda.libraries import driver_version
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.dtypes import uint8
from baracuda_core.base.errors import BaracudaError, UnsupportedError
from baracuda_core.base.files import publish
from baracuda_core.base.log import log
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Number, Spec
from baracuda_core.planning.blueprint import Blueprint

FORMAT_VERSION = 1
_TIMING_SECONDS = 0.02  # for each candidate
Planner = Callable[[Preference | None], Blueprint]


def folder() -> Path:
    if chosen := os.environ.get("BARACUDA_TUNING_DIR"):
        return Path(chosen)
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data) / "baracuda" / "tuning"


@cache
def _versions() -> dict[str, Any]:
    from importlib import metadata

    ours = ("baracuda", "nvidia-cublas", "nvidia-cudnn", "nvidia-cuda-nvrtc")
    found = {d.name: d.version for d in metadata.distributions() if (d.name or "").startswith(ours)}
    return {"driver": driver_version(), **dict(sorted(found.items()))}


def _subject(blueprint: Blueprint, backend: Backend) -> dict[str, Any]:
    def described(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(described, value)]
        if isinstance(value, Spec):
            return [value.dtype.name, value.shape, value.strides, value.align]
        return value.dtype.kind if isinstance(value, Number) else repr(value)

    prefer = blueprint.builder.prefer
    return {
        "op": blueprint.call.op.name,
        "arguments": {name: described(value) for name, value in blueprint.call.arguments.items()},
        "preference": [
            prefer.backend,
            prefer.deterministic,
            prefer.allow_tf32,
            prefer.max_workspace_bytes,
            prefer.allow_emulation,
        ],
        "device": backend.model,
        "versions": _versions(),
    }


def _path(subject: dict[str, Any]) -> Path:
    return folder() / f"{subject['op']}-{key_of(json.dumps(subject))[:24]}.json"


def stored(blueprint: Blueprint) -> dict[str, Any] | None:
    """An earlier race's result. A file that cannot be used counts as none."""
    try:
        result: dict[str, Any] = json.loads(
            _path(_subject(blueprint, blueprint.builder.backend)).read_text()
        )
        usable = isinstance(result["sku"], str) and isinstance(result["algorithm"], int)
        return (
            result
            if usable and result["version"] == FORMAT_VERSION and result["algorithm"] >= 0
            else None
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def tuned(plan: Planner, prefer: Preference | None) -> Blueprint:
    """The plan that `prefer` asks for. A race waits for the device, so it cannot be captured."""
    usual = plan(prefer)
    if not prefer or not prefer.autotune or prefer.choice or not usual.builder.steps:
        return usual
    if prefer.batch_invariant:  # each shape could have another winner
        return usual
    if result := stored(usual):
        try:
            return plan(prefer._replace(choice=(result["sku"], result["algorithm"])))
        except UnsupportedError:
            log.info("%s: the tuned SKU %s is gone", result["op"], result["sku"])
    candidates = dict(_candidates(plan, usual, prefer))
    timed = {choice: _seconds(found) for choice, found in candidates.items() if len(candidates) > 1}
    times = {choice: seconds for choice, seconds in timed.items() if seconds is not None}
    if not times:
        return usual
    winner = min(times, key=times.__getitem__)
    subject = _subject(usual, usual.builder.backend)
    result = {"version": FORMAT_VERSION, **subject, "sku": winner[0], "algorithm": winner[1]}
    result["seconds"] = {f"{sku} {algorithm}": t for (sku, algorithm), t in times.items()}
    try:
        publish(_path(subject), json.dumps(result, indent=1).encode())
    except OSError as error:
        log.warning("cannot store a tuning result: %s", error)
    return candidates[winner]


def _candidates(
    plan: Planner, usual: Blueprint, prefer: Preference
) -> Iterator[tuple[tuple[str, int], Blueprint]]:
    for sku in usual.call.op.skus:
        algorithm, count = 0, 1
        while algorithm < count:
            try:
                found = plan(prefer._replace(choice=(sku.name, algorithm)))
            except UnsupportedError:
                break
            yield (sku.name, algorithm), found
            algorithm, count = algorithm + 1, found.builder.algorithms


def _scratch(built: Builder) -> tuple[list[_native.Array], list[int]]:
    """Scratch memory for each slot: the caller's tensors may be mutated, or not exist yet. Integers
    are 0, which is a valid index. Floats are small and not 0, on which a GPU would run faster."""
    buffers: list[_native.Array] = []
    addresses = []
    for ref in built.slots:
        low, high = ref.byte_extent
        nbytes = high - low + 32
        buffer = empty(Spec((nbytes,), uint8, None, built.device))
        built.backend.fill(buffer.data_ptr, 0x3B * ref.dtype.inexact, nbytes, current_stream())
        buffers.append(buffer)
        addresses.append(buffer.data_ptr - low // 16 * 16)
    return buffers, addresses


def _seconds(blueprint: Blueprint) -> float | None:
    """None for one that fails on the scratch data, as a solver may."""
    built = blueprint.builder
    buffers, addresses = _scratch(built)

    def batch(calls: int) -> float:
        built.backend.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            program.rehearse(addresses, blueprint.number_count, 0)
        built.backend.synchronize()
        return (time.perf_counter() - start) / calls

    try:
        program = blueprint.program()
        batch(1)
        return batch(min(int(_TIMING_SECONDS / batch(1)) + 1, 200))
    except BaracudaError:
        return None
    finally:
        buffers.clear()
