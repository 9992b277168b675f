"""What `patch` did to a model."""

import re
from collections import Counter


class Skipped(Exception):
    """A module of a kind that we fuse is left as it is. The message says why."""


class Report(dict[str, str]):
    """{a changed module's name: the op that it now calls}. The model's own name is ""."""

    def __init__(self) -> None:
        self.skipped: dict[str, str] = {}  # by name, with the reason
        self._all: dict[str, str] = {}

    def add(self, name: str, op: str) -> None:
        """A module is named by its first op, unless that is only its products. All are printed."""
        self._all[name] = f"{self._all[name]}, {op}" if name in self else op
        if self.get(name) in (None, "linear"):
            self[name] = op

    def __str__(self) -> str:
        lines = [f"{len(self)} modules changed, {len(self.skipped)} skipped"]
        for verb, modules in ("changed", self._all), ("skipped", self.skipped):
            alike = Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in modules.items())
            for (name, text), count in alike.items():
                lines.append(f"  {verb} {name or 'the model'}{f' ({count})' * (count > 1)}: {text}")
        return "\n".join(lines)
