"""The fields of a user's op file, version 1. Every release must read all that this reads."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from baracuda_core.base.errors import RegistryError
from baracuda_core.catalog import limits
from baracuda_core.catalog.reading import read_text_yaml
from baracuda_core.catalog.schema import DTypes, Model, validated

VERSION = "1"


def _joined(value: Any) -> Any:
    plain = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return ", ".join(value) if plain else value


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


# `a, b` and `[a, b]` are the same.
Items = Annotated[str, BeforeValidator(_joined)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class LaunchFields(Model):
    kernel: str
    grid: Items
    block: Items
    arguments: Items
    shared_bytes: str = "0"
    zeroed: Items = ""


class ToleranceFields(Model):
    rtol: Share = 0
    atol: Share = 0


class OpFile(Model):
    version: str
    name: Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
    doc: str = ""
    signature: Items
    outputs: Items
    dtypes: Annotated[DTypes, BeforeValidator(_split), Field(min_length=1)]
    source: str | None = None
    forward: LaunchFields | None = None
    backward: LaunchFields | None = None
    reference: str
    samples: list[dict[str, str]] = Field(default_factory=list, max_length=limits.SAMPLES)
    domain: dict[str, Items] = Field(default_factory=dict)
    tolerance: ToleranceFields = ToleranceFields()


def read_op_file(path: Path) -> OpFile:
    data = read_text_yaml(path)
    if not isinstance(data, dict):
        raise RegistryError(f"{path}: expected fields, beginning with `version: {VERSION}`")
    # Before the other fields, which a later version may have changed.
    if data.get("version") != VERSION:
        found = data.get("version")
        newer = isinstance(found, str) and found.isdecimal() and float(found) > float(VERSION)
        advice = f"{found} needs a newer Baracuda" if newer else f"write `version: {VERSION}`"
        raise RegistryError(f"{path}: version: {advice}")
    if "ops" in data:
        raise RegistryError(
            f"{path}: this is a file of Baracuda's own registry; docs/your-own-kernel.md gives "
            "the format of an op that can be loaded"
        )
    return validated(OpFile, data, str(path))
