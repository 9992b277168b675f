"""The scan family: the running merge of any formula, along any axis."""

from baracuda_core.families.scan.planner import scan
from baracuda_core.families.scan.scanners import RUNNING_SUM

__all__ = ["RUNNING_SUM", "scan"]
