"""A composite that is written in its entry, in the language of an op file's `reference`."""

from functools import cache
from typing import Any

from baracuda_core.base.value import Ops
from baracuda_core.catalog.expressions import Program

_read = cache(Program)


def composite(ops: Ops, arguments: dict[str, Any], *, text: str) -> Any:
    return _read(text, (*arguments,))(arguments, ops)
