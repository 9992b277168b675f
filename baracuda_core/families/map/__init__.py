"""The map family: one kernel for any elementwise formula."""

from baracuda_core.families.map.operands import Alarm, Exact, Position, RandomBits, Table
from baracuda_core.families.map.planner import elementwise

__all__ = ["Alarm", "Exact", "Position", "RandomBits", "Table", "elementwise"]
