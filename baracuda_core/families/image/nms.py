"""Non-maximum suppression."""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import number
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array

_SOURCE = "image/nms.cu"
_GROUP = 64
_SWEEP_THREADS = 1024


def count(ops: Ops, boxes: Value, scores: Value, iou_threshold: float) -> Any:
    padded = ops.nms(boxes, scores, iou_threshold, size=scores.size)
    return ops.count_nonzero(padded + 1)


def infer(boxes: Spec, scores: Spec, size: int) -> Spec:
    checks.shape(("boxes", 4), boxes=boxes)
    checks.shape(boxes.shape[:1], scores=scores)
    checks.kind("float", scores=scores)
    checks.dynamic_size(size=size)
    return Spec((size,), dtypes.int64)


def _on_host(boxes: Array, kept: Array, threshold: float) -> None:
    low, high = boxes[:, :2], boxes[:, 2:]
    kept[...] = True
    with np.errstate(all="ignore"):
        areas = (high - low).prod(1)
        for i in filter(kept.__getitem__, range(len(boxes))):
            later = slice(i + 1, None)
            overlap = np.minimum(high[i], high[later]) - np.maximum(low[i], low[later])
            shared = np.fmax(overlap, 0).prod(1)
            kept[later] &= ~(shared / (areas[i] + areas[later] - shared) > threshold)


def plan(p: Builder, boxes: Ref, scores: Ref, iou_threshold: float, output: Ref) -> None:
    order, total = p.ops.argsort(scores, descending=True, stable=True), scores.size
    ranked = p.dense(p.ops.take_rows(boxes, order), boxes.dtype.wide)
    kept, groups = p.empty((total,), dtypes.bool_), ceil_div(total, _GROUP)
    if p.on_host:
        p.host(_on_host, ranked, kept, iou_threshold)
    else:
        overlaps, threshold = (
            p.empty((total, groups), dtypes.uint64),
            number(iou_threshold, ranked.dtype),
        )
        find = Kernel(_SOURCE, f"find_overlaps<{ranked.dtype.ctype}>")
        p.launch(find, groups * groups, _GROUP, ranked, total, groups, threshold, overlaps)
        suppressed = p.zeros((groups,), dtypes.uint64)
        sweep = Kernel(_SOURCE, "sweep_overlaps")
        p.launch(sweep, 1, _SWEEP_THREADS, overlaps, total, groups, suppressed, kept)
    p.ops.masked_select(order, kept, size=output.size, fill_value=-1, out=output)
