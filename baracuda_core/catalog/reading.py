"""From YAML text to validated entries. Every error names the file, the entry and the field."""

import re
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from baracuda_core.base.errors import RegistryError
from baracuda_core.catalog.schema import Entry, Family, validated

MOST_BYTES, MOST_DEPTH = 2**18, 32


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} twice", key.start_mark)
                seen.add(key.value)
        mapping: dict[Hashable, Any] = super().construct_mapping(node, deep)
        return mapping


class _TextLoader(_Loader):
    """Leaves scalars as text, for the schema to read: YAML 1.1 takes `1e-6` for a string, `on` for
    a bool and `010` for 8."""

    yaml_implicit_resolvers = {"<": [("tag:yaml.org,2002:merge", re.compile("^<<$"))]}  # noqa: RUF012


def _require_within_limits(text: bytes, loader: Any) -> None:
    """By events, since the composer recurses in C, and an alias hides the size of what it names."""
    if len(text) > MOST_BYTES:
        raise ValueError(f"the file has more than {MOST_BYTES // 1024} KiB")
    size = 0
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the size before it
    named: dict[str | None, int] = {}
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            named[event.anchor] = MOST_BYTES + 1  # inside itself, it has no end
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            named[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            named[event.anchor] = len(event.value) + 1
            size += named[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += named.get(event.anchor, 0)
        if len(opened) > MOST_DEPTH:
            problem = f"it nests more than {MOST_DEPTH} deep"
        elif size > MOST_BYTES:
            problem = f"with aliases written out, the file has more than {MOST_BYTES // 1024} KiB"
        else:
            continue
        mark: Any = event.start_mark
        raise yaml.MarkedYAMLError(None, None, problem, mark)


def _load(path: Path, loader: Any, own: bool = False) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(-1 if own else MOST_BYTES + 1)
        if not own:
            _require_within_limits(text, loader)
        # Given bytes, the parser detects UTF-8 and UTF-16 and drops a byte order mark.
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        if not (mark := error.problem_mark):
            raise RegistryError(f"{path}: {error.problem}") from None
        # Quoted, so that a tab or a no-break space shows.
        lines = text.decode("utf-8-sig", "replace").split("\n")[mark.line : mark.line + 1]
        quoted = "".join(f", in {line[:80]!r}" for line in lines if line and "\0" not in line)
        raise RegistryError(f"{path}: line {mark.line + 1}: {error.problem}{quoted}") from None
    except yaml.reader.ReaderError as error:
        raise RegistryError(f"{path}: {error.reason}; save it as UTF-8") from None
    except (AttributeError, LookupError):  # as PyYAML fails on `!!bool x`
        raise RegistryError(f"{path}: a value does not fit its !! tag") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise RegistryError(f"{path}: {error}") from None


def read_text_yaml(path: Path) -> Any:
    return _load(path, _TextLoader)


def read_file(path: Path) -> Family:
    return validated(Family, _load(path, _Loader), str(path))


@cache
def read_own_file(path: Path) -> Family:
    return validated(Family, _load(path, _Loader, own=True), str(path))


def read_entry(path: Path, family: Family, name: str) -> Entry:
    return validated(Entry, {**family.defaults, **family.ops[name]}, f"{path}: {name}")
