"""From YAML text to validated entries. Every error names the file, the entry and the field."""

from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from baracuda_core.catalog.schema import Entry, Family, Model
from baracuda_core.errors import RegistryError

M = TypeVar("M", bound=Model)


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


def _validated(model: type[M], data: Any, where: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{where}: {'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg']}"
            for problem in error.errors()
        )
        raise RegistryError("\n".join(problems)) from None


def read_file(path: Path) -> Family:
    try:
        # Given bytes, the parser detects UTF-8 and UTF-16 and drops a byte order mark.
        data = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark else ""
        raise RegistryError(f"{path}:{line} {error.problem}") from None
    except (OSError, yaml.YAMLError) as error:
        raise RegistryError(f"{path}: {error}") from None
    return _validated(Family, data, str(path))


read_own_file = cache(read_file)


def read_entry(path: Path, family: Family, name: str) -> Entry:
    return _validated(Entry, {**family.defaults, **family.ops[name]}, f"{path}: {name}")
