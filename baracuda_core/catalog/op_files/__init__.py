"""Users' own ops: folders of YAML files, with or without CUDA source."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from baracuda_core import catalog
from baracuda_core.base.errors import ArgumentTypeError, BaracudaError, RegistryError

if TYPE_CHECKING:
    from baracuda_core.catalog.op_files.definition import Definition

ENTRY_POINTS = "baracuda.ops"
_lock = RLock()
_loaded: dict[str, "Definition"] = {}


def yaml_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.exists():
            raise RegistryError(f"{path} does not exist")
        return [path]
    found = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not found:
        raise RegistryError(f"{path} holds no .yaml file")
    return found


def load_ops(path: str | os.PathLike[str]) -> list[str]:
    """Adds the ops of a folder, or of one YAML file, to `bc.ops` and every adapter, and returns
    their names. If any is faulty, none is added."""
    from baracuda_core.catalog.op_files.definition import Definition
    from baracuda_core.catalog.op_files.entries import ops_of

    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"load_ops takes the path of a folder, not {path!r}")
    with _lock:
        read = [Definition(file) for file in yaml_files(Path(path).expanduser().absolute())]
        known = dict(_loaded)
        for found in read:
            first = known.setdefault(found.name, found)
            if (first.file, first.digest) != (found.file, found.digest):
                edited = first.path.resolve() == found.path.resolve()
                advice = "has changed since it was loaded; start a new process"
                raise RegistryError(
                    f"{found.path}: {found.name} {advice if edited else f'is also in {first.path}'}"
                )
        made = [ops_of(found) for name, found in known.items() if name not in _loaded]
        catalog.add(op for ops in made for op in (ops.public, ops.backward) if op)
        _loaded.update(known)
    return [found.name for found in read]


def _installed() -> Iterator[tuple[str, str | None]]:
    """Who offers ops, and in which folder. No code of a package is run but its parents'."""
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    for folder in filter(None, os.environ.get("BARACUDA_OPS", "").split(os.pathsep)):
        yield "BARACUDA_OPS", folder
    for point in entry_points(group=ENTRY_POINTS):
        try:
            spec = find_spec(point.module)
        except (ImportError, ValueError):
            spec = None
        places: list[str | None] = [*(spec.submodule_search_locations or ())] if spec else []
        for place in places or [None]:
            yield f"the entry point {point.name} = {point.value}", place


def _load_installed() -> None:
    """One package's fault must not take away the other ops."""
    for origin, folder in _installed():
        try:
            if folder is None:
                raise RegistryError("it must name a package, whose folder holds the ops")
            load_ops(folder)
        except BaracudaError as error:
            warnings.warn(f"cannot load {origin}: {error}", stacklevel=1)


catalog.before_first_search(_load_installed)
