"""What an op is given in the place of a user's function of scalars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from baracuda_core.ir.nodes import Node


@dataclass(frozen=True, eq=False)
class Closure:
    """Operand k of `result` stands for `sources[k]`: a parameter's name, or a tensor or a number
    that the function read. The functions of one call share their sources."""

    result: Node
    sources: Sequence[Any]
