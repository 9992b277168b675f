"""The reduce family: any formula, reduced over any axes."""

from baracuda_core.families.reduce.planner import reduce
from baracuda_core.families.reduce.reducers import AMAX, AMIN, MAX, MIN, MOMENTS, PROD, SUM, SUM_EXP

__all__ = ["AMAX", "AMIN", "MAX", "MIN", "MOMENTS", "PROD", "SUM", "SUM_EXP", "reduce"]
