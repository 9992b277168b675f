"""The registry in memory. An op's file is read, and its entry validated, when it is first used."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from baracuda_core.base import forks, paths
from baracuda_core.base.errors import ArgumentValueError, suggestion
from baracuda_core.catalog.op import Op

_ENTRY = re.compile(r"^  (\w+):", re.MULTILINE)
_ops: dict[str, Op] = {}
_added: dict[str, Op] = {}
_pending: list[Callable[[], None]] = []
_searching = forks.Lock()


@cache
def _files_by_op() -> dict[str, Path]:
    """Found by the layout of our own files, since parsing them all would slow the first call."""
    return {
        name: path
        for path in sorted(paths.REGISTRY.rglob("*.yaml"))
        for name in _ENTRY.findall(path.read_text("utf-8").partition("\nops:\n")[2])
    }


def names() -> list[str]:
    """Every built-in entry, internal ones too."""
    return list(_files_by_op())


def add(ops: Iterable[Op]) -> None:
    _added.update((op.name, op) for op in ops)


def before_first_search(load: Callable[[], None]) -> None:
    """`load` adds ops. It is put off until a name is missed or all are listed, being slow."""
    _pending.append(load)


def added() -> dict[str, Op]:
    with forks.held_off(), _searching:
        while _pending:
            _pending.pop()()
    return _added


def find(name: str) -> Op:
    if op := _ops.get(name) or _added.get(name):
        return op
    if isinstance(name, str) and name.replace(".", "_") not in _files_by_op() and name in added():
        return _added[name]
    return find_built_in(name)


def _no_such_op(name: str) -> ArgumentValueError:
    close = get_close_matches(str(name), [*names(), *_added.keys() - {name}], 8)
    hint = suggestion(name, (n for n in close if not find(n).entry.serves))
    return ArgumentValueError(
        f"there is no op named {name!r}{hint or '; `baracuda list` shows them all'}"
    )


def find_built_in(name: str) -> Op:
    if not isinstance(name, str) or (flat := name.replace(".", "_")) not in _files_by_op():
        raise _no_such_op(name)
    if flat in _ops:
        return _ops[flat]
    with forks.held_off():
        # Imported here, since pydantic and PyYAML would double the time of importing the core.
        from baracuda_core.catalog.reading import read_entry, read_own_file

        path = _files_by_op()[flat]
        family = read_own_file(path)
        return _ops.setdefault(flat, Op(flat, family.family, read_entry(path, family, flat), path))


def public(name: str, among: Callable[[str], Op] = find) -> Op:
    """As users name ops. Logs and exported graphs also name internal ones."""
    if (op := among(name)).entry.serves:
        raise _no_such_op(name)
    return op


def all_ops(internal: bool = False) -> list[Op]:
    """The built-in ones."""
    return [op for op in map(find, names()) if internal or not op.entry.serves]


def listed() -> list[Op]:
    """What a user can call: the built-in ops, then the added ones."""
    return [*all_ops(), *(op for op in added().values() if not op.entry.serves)]


def family_of(name: str) -> str:
    """Each of our files is named for its family, or lies in a folder that is."""
    return _files_by_op()[name].relative_to(paths.REGISTRY).parts[0].removesuffix(".yaml")
