"""Calls of the parallel ops: whole inputs, how ranks share them, and the single-device result."""

from typing import NamedTuple

import torch
import torch.nn.functional as F


class Case(NamedTuple):
    op: str
    shapes: tuple  # of the whole inputs, then of the result
    axes: tuple  # along which each of those is split, or None where all ranks hold it
    options: dict
    dtype: torch.dtype = torch.float32
    tied: bool = False  # every score is the same, and huge

    def tensors(self):
        """The inputs, then a cotangent."""
        generator = torch.Generator().manual_seed(0)
        made = [torch.randn(shape, generator=generator).to(self.dtype) for shape in self.shapes]
        if self.tied:
            made[0][..., 0], made[0][..., 1:], made[1][..., 0] = 2.0**30, 0, 1
        return made

    def shard(self, x, axis, rank, size):
        if axis is None:
            return x
        if self.options.get("zigzag"):
            chunks = x.chunk(2 * size, axis)
            return torch.cat([chunks[rank], chunks[-1 - rank]], axis)
        return x.chunk(size, axis)[rank]

    def shards(self, tensors, rank, size):
        return [self.shard(x, axis, rank, size) for x, axis in zip(tensors, self.axes)]

    def expected(self, rank, size):
        """The gradients, then the result, in float64."""
        *inputs, cotangent = (x.double().requires_grad_() for x in self.tensors())
        if self.op == "ring_attention":
            causal, scale = self.options.get("causal", False), self.options.get("scale")
            y = F.scaled_dot_product_attention(
                *inputs, None, 0, causal, scale=scale, enable_gqa=True
            )
        else:
            y = F.linear(*inputs)
        return self.shards([*torch.autograd.grad(y, inputs, cotangent), y.detach()], rank, size)

    def assert_right(self, found, rank, size):
        assert len(found) == len(self.shapes)
        for ours, exact in zip(found, self.expected(rank, size)):
            assert ours.dtype == self.dtype
            # In 16 bits, each rank's term is rounded once, and so is their sum.
            ulps = 2 if self.dtype.itemsize == 2 else 32
            atol = ulps * torch.finfo(self.dtype).eps * float(exact.abs().max())
            torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=atol)


def _ring(queries, keys, dtype=torch.float32, **options):
    shapes = (2, 4, queries, 16), (2, 2, keys, 16), (2, 2, keys, 8), (2, 4, queries, 8)
    return Case("ring_attention", shapes, (2, 2, 2, 2), options, dtype)


_LINEAR = (3, 5, 16), (24, 16), (24,), (3, 5, 24)
CASES = {
    "column": Case("column_parallel_linear", _LINEAR, (None, 0, 0, None), {}),
    "column-bf16": Case(
        "column_parallel_linear", ((16,), (8, 16), (8,)), (None, 0, None), {}, torch.bfloat16
    ),
    "row": Case("row_parallel_linear", _LINEAR, (2, 1, None, None), {}),
    "row-bf16": Case("row_parallel_linear", _LINEAR, (2, 1, None, None), {}, torch.bfloat16),
    "ring": _ring(12, 20, scale=0.4),
    "ring-causal": _ring(24, 24, causal=True),
    "ring-causal-bf16": _ring(24, 24, torch.bfloat16, causal=True),
    "ring-zigzag": _ring(24, 24, causal=True, zigzag=True),
    "ring-huge": _ring(24, 24, causal=True)._replace(tied=True),
    "ring-odd": _ring(12, 12, causal=True),  # 3 tokens on each of 4 ranks
}
