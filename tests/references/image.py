"""References for the image family. Those of torchvision's ops are checked against it on a GPU."""

import math
from itertools import product

import torch
import torch.nn.functional as F

from conformance.samples import call


def _lanczos(inputs, outputs, factor):
    scale = 1 / factor if factor else inputs / outputs
    centres = scale * (torch.arange(outputs, dtype=torch.float64)[:, None] + 0.5)
    distance = (torch.arange(inputs) + 0.5 - centres) / max(scale, 1)
    weights = distance.sinc() * (distance / 3).sinc() * (distance.abs() < 3)
    return weights / weights.sum(1, keepdim=True)


def interpolate(input, size=None, scale_factor=None, mode="nearest", *args, **kwargs):
    """PyTorch's; but older releases lack lanczos."""
    if mode != "lanczos" or torch.__version__ >= "2.13":
        return F.interpolate(input, size, scale_factor, mode, *args, **kwargs)
    shape = F.interpolate(input.double(), size, scale_factor).shape
    down, across = (_lanczos(input.shape[d], shape[d], scale_factor) for d in (2, 3))
    return (down @ input.double() @ across.T).to(input.dtype)


def interpolate_samples(t, dtype):
    if not dtype.is_floating_point:
        yield call(t(2, 3, 5, 8), scale_factor=2)
        return
    yield call(t(2, 3, 9, 8), scale_factor=2, mode="bilinear")
    yield call(t(1, 2, 70, 200), (140, 400), mode="bilinear")  # in long strips
    yield call(t(2, 5, 6, 8).permute(0, 3, 1, 2), (9, 4), mode="bicubic")
    yield call(t(1, 2, 21, 19), scale_factor=(0.3, 0.55), mode="nearest-exact")
    yield call(t(1, 2, 3, 4, 6), (5, 8, 8), mode="trilinear", align_corners=True)
    yield call(t(1, 2, 4, 1), (1, 5), mode="bicubic", align_corners=True)
    yield call(t(1, 2, 4, 5), scale_factor=(1.1, 2), mode="bilinear")
    yield call(t(1, 3, 23), 5, mode="area")
    yield call(t(1, 2, 9, 7), (4, 9), mode="bilinear", align_corners=True, antialias=True)
    for mode in ("bilinear", "bicubic", "lanczos"):
        yield call(t(1, 2, 23, 8), (6, 13), mode=mode, antialias=True)


def _boxes(boxes):
    if torch.is_tensor(boxes):
        return boxes.tolist()
    return [[image, *box] for image, part in enumerate(boxes) for box in part.tolist()]


def _pair(size):
    return (size, size) if isinstance(size, int) else size


def _bin_means(low, high, bins, size, ratio, aligned):
    """The matrix that takes a line of pixels to a line of bins."""
    width = (high - low if aligned else max(high - low, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(width)
    matrix = torch.zeros(bins, size, dtype=torch.float64)
    for b, j in product(range(bins), range(count)):
        x = low - 0.5 * aligned + (b + (j + 0.5) / count) * width
        if -1 <= x <= size:
            distance = torch.arange(size, dtype=torch.float64) - min(max(x, 0), size - 1)
            matrix[b] += (1 - distance.abs()).relu() / count
    return matrix


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    (rows, columns), (_, channels, height, width) = _pair(output_size), input.shape
    pooled = [input.new_zeros(0, channels, rows, columns)]
    for image, *corners in _boxes(boxes):
        x1, y1, x2, y2 = (spatial_scale * x for x in corners)
        down = _bin_means(y1, y2, rows, height, sampling_ratio, aligned)
        across = _bin_means(x1, x2, columns, width, sampling_ratio, aligned)
        pooled.append((down @ input[int(image)].double() @ across.T)[None].to(input.dtype))
    return torch.cat(pooled)


def _bin_spans(low, high, bins):
    low, high = (int(x + math.copysign(0.5, x)) for x in (low, high))
    length = max(high - low + 1, 1)
    ends = ((b * length // bins, -(-(b + 1) * length // bins)) for b in range(bins))
    return [slice(max(low + begin, 0), max(low + end, 0)) for begin, end in ends]


def roi_pool(input, boxes, output_size, spatial_scale=1.0):
    (rows, columns), (_, channels, _, _), boxes = _pair(output_size), input.shape, _boxes(boxes)
    pooled = input.new_zeros(len(boxes), channels, rows, columns)
    for k, (image, *corners) in enumerate(boxes):
        x1, y1, x2, y2 = (spatial_scale * x for x in corners)
        spans = enumerate(_bin_spans(y1, y2, rows)), enumerate(_bin_spans(x1, x2, columns))
        for (i, ys), (j, xs) in product(*spans):
            if (window := input[round(image), :, ys, xs]).numel():
                pooled[k, :, i, j] = window.flatten(1).max(1).values
    return pooled


def random_boxes(count, extent, largest):
    """Corners in steps of a quarter. Some boxes cross the image's edge, or lie beyond it."""
    low = torch.randint(-8, 4 * extent, (count, 2)) / 4
    return torch.cat([low, low + torch.randint(4 * largest, (count, 2)) / 4], 1)


def regions(count, images, extent, largest):
    return torch.cat([torch.randint(images, (count, 1)), random_boxes(count, extent, largest)], 1)


def pool_samples(t, dtype):
    off_ties = torch.tensor([0, 1, 1, 1, 1]) / 8  # where a corner's rounding has a derivative
    yield call(t(2, 6, 9, 11), (regions(7, 2, 10, 9) + off_ties).to(dtype), (2, 4))
    yield call(t(2, 3, 8, 8), [random_boxes(n, 16, 14).to(dtype) for n in (3, 2)], 2, 0.5)
    yield call(t(1, 1, 4, 4), regions(0, 1, 4, 4).to(dtype), 2)


def align_samples(t, dtype):
    yield from pool_samples(t, dtype)
    yield call(t(2, 5, 7, 6), regions(6, 2, 7, 6).to(dtype), (4, 2), 1.0, 2, True)
    boxes = torch.tensor([[0, -120, -60, 136, 68], [0, 3, 3, 1, 2]], dtype=dtype)  # huge; reversed
    yield call(t(1, 2, 5, 4), boxes, 2, aligned=True)


def nms(boxes, scores, iou_threshold):
    corners, kept = boxes.tolist(), []

    def area(x1, y1, x2, y2):
        return (x2 - x1) * (y2 - y1)

    def suppresses(a, b):
        low, high = map(max, a[:2], b[:2]), map(min, a[2:], b[2:])
        shared = math.prod(max(h - x, 0) for x, h in zip(low, high))
        return shared > 0 and shared / (area(*a) + area(*b) - shared) > iou_threshold

    assert scores.shape == (len(corners),)
    for i in scores.argsort(descending=True, stable=True).tolist():
        if not any(suppresses(corners[k], corners[i]) for k in kept):
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


def nms_samples(t, dtype):
    for count in (150, 64, 1):
        yield call(random_boxes(count, 20, 12).to(dtype), t(count), 0.25)
