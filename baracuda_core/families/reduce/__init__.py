"""The reduce family: any formula, reduced over any axes."""

from baracuda_core.families.reduce.planner import reduce
from baracuda_core.families.reduce.reducers import MAX, MIN, SUM, SUM_EXP

__all__ = ["MAX", "MIN", "SUM", "SUM_EXP", "reduce"]
