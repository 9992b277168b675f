"""A run as one safetensors file, which either framework resumes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from baracuda_core import ArgumentValueError
from baracuda_core.base.files import publish
from models.command import require
from training.model import Settings, State


def _names(settings: Settings) -> State:
    """The weights keep their own names, so that transformers can load them."""
    others = ([f"{field}.{name}" for name in settings.shapes] for field in State._fields[1:4])
    return State._make([list(settings.shapes), *others, *State._fields[4:]])


def save(path: Path, settings: Settings, text_digest: str, step: int, state: State) -> None:
    names = _names(settings)
    arrays: dict[str, Any] = dict(zip(names[4:], state[4:]))
    for keys, values in zip(names[:4], state[:4]):
        arrays.update(zip(keys, values))
    run = {"settings": asdict(settings), "text": text_digest, "step": step}
    publish(path, safetensors.numpy.save(arrays, {"run": json.dumps(run)}), durable=True)


def load(path: Path, settings: Settings, text_digest: str) -> tuple[int, State]:
    """The number of steps that are done, and the state after them."""
    try:
        with safe_open(path, "numpy") as file:
            run = json.loads((file.metadata() or {})["run"])
            for name, value in asdict(settings).items():
                saved = run["settings"][name]
                require(saved == value, f"{path} was trained with --{name} {saved}, not {value}")
            require(run["text"] == text_digest, f"{path} was trained on another text")
            return run["step"], _names(settings).map(file.get_tensor)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError):
        raise ArgumentValueError(f"{path} is damaged, or not a checkpoint of train.py") from None
