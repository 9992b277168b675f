"""The map family: one kernel for any elementwise formula."""

from baracuda_core.families.map.operands import Exact, Position, RandomBits, Table
from baracuda_core.families.map.planner import elementwise

__all__ = ["Exact", "Position", "RandomBits", "Table", "elementwise"]
