"""The registry in memory. An op's file is read, and its entry validated, when it is first used."""

import difflib
import re
from functools import cache
from pathlib import Path

from baracuda_core import paths
from baracuda_core.catalog.op import Op
from baracuda_core.errors import ArgumentValueError

_ENTRY = re.compile(r"^  (\w+):", re.MULTILINE)
_ops: dict[str, Op] = {}


@cache
def _files_by_op() -> dict[str, Path]:
    """Found by the layout of our own files, since parsing them all would slow the first call."""
    return {
        name: path
        for path in sorted(paths.REGISTRY.rglob("*.yaml"))
        for name in _ENTRY.findall(path.read_text("utf-8").partition("\nops:\n")[2])
    }


def names() -> list[str]:
    """Every entry, internal ones too."""
    return list(_files_by_op())


def find(name: str) -> Op:
    if op := _ops.get(name):
        return op
    if not isinstance(name, str) or (flat := name.replace(".", "_")) not in _files_by_op():
        close = difflib.get_close_matches(str(name), names(), 3)
        hint = f"did you mean {' or '.join(close)}?" if close else "`baracuda list` shows them all"
        raise ArgumentValueError(f"there is no op named {name!r}; {hint}")
    # Imported here, since pydantic and PyYAML would double the time of importing the core.
    from baracuda_core.catalog.reading import read_entry, read_own_file

    path = _files_by_op()[flat]
    family = read_own_file(path)
    return _ops.setdefault(flat, Op(flat, family.family, read_entry(path, family, flat), path))


def all_ops(internal: bool = False) -> list[Op]:
    return [op for op in map(find, names()) if internal or not op.entry.serves]


def listed() -> list[Op]:
    return all_ops()


def family_of(name: str) -> str:
    """Each of our files is named for its family, or lies in a folder that is."""
    return _files_by_op()[name].relative_to(paths.REGISTRY).parts[0].removesuffix(".yaml")
