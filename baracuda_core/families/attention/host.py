"""Prefill attention in NumPy, one sequence at a time. The problem's tensors are arrays here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from baracuda_core.backends.faults import Fault
from baracuda_core.dtypes import DType, as_dtype
from baracuda_core.families.attention.problem import UNBOUNDED, Problem
from baracuda_core.formula import philox
from baracuda_core.formula.functions import Array, cast


def _span(offsets: Array | None, lengths: Array | None, batch: int, rows: int) -> slice:
    """As Span in problem.cuh."""
    first = 0 if offsets is None else int(np.clip(offsets[batch], 0, rows))
    end = rows if offsets is None else int(offsets[batch + 1])
    return slice(
        first, int(np.clip(end if lengths is None else first + int(lengths[batch]), first, rows))
    )


class _Sequence:
    """Its arrays are [heads, length, size], with keys and values repeated for each query head."""

    def __init__(self, problem: Problem, batch: int, wide: DType, bad_page: Fault) -> None:
        self.problem, self.batch, self.wide = problem, batch, wide
        self.queries = _span(
            problem.query_offsets, None, batch, problem.query.shape[0 if problem.packed else 2]
        )
        self.group = problem.heads // problem.key_heads
        if problem.page_table is None:
            rows = problem.key.shape[0 if problem.packed else 2]
            self.keys = _span(problem.key_offsets, problem.key_lengths, batch, rows)
            k, v = (self.rows(x, self.keys) for x in (problem.key, problem.value))
        else:
            table, (pages, size) = problem.page_table[batch], problem.key.shape[:2]
            positions = np.arange(_span(None, problem.key_lengths, batch, len(table) * size).stop)
            page = table[positions // size]
            if (bad := page[(page < 0) | (page >= pages)]).size:
                raise bad_page.exception(bad[0])
            k, v = (x[page, positions % size].swapaxes(0, 1) for x in (problem.key, problem.value))
        self.q = cast(self.rows(problem.query, self.queries), wide)
        self.k, self.v = (cast(x, wide).repeat(self.group, 0) for x in (k, v))

    def rows(self, array: Array, span: slice) -> Array:
        return array[span].swapaxes(0, 1) if self.problem.packed else array[self.batch, :, span]

    def scores(self) -> tuple[Array, Any]:
        """And their derivative by the scaled product."""
        problem, options = self.problem, self.problem.options
        scores, slope = self.q @ self.k.mT * problem.scale, 1
        if options.softcap:
            capped = np.tanh(scores / options.softcap)
            scores, slope = options.softcap * capped, 1 - capped * capped
        queries, keys = scores.shape[1:]
        ahead = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries) * options.from_end
        seen = (options.right == UNBOUNDED) | (ahead <= options.right)
        seen &= (options.left == UNBOUNDED) | (-ahead <= options.left)
        if problem.slopes is not None:
            slopes = np.broadcast_to(
                cast(problem.slopes, self.wide), (problem.batch, problem.heads)
            )
            scores = scores - slopes[self.batch, :, None, None] * cast(abs(ahead), self.wide)
        if problem.mask is not None:
            mask = np.broadcast_to(problem.mask, problem.mask_shape())[self.batch]
            for axis, size in enumerate(options.tile, 1):
                mask = mask.repeat(size, axis)
            if mask.dtype == bool:
                seen = seen & mask[:, :queries, :keys]
            else:
                scores = scores + cast(mask[:, :queries, :keys], self.wide)
        return np.where(seen, scores, -np.inf), slope


def _sequences(problem: Problem, bad_page: Fault) -> Iterator[tuple[_Sequence, Any]]:
    """Each, with dropout's factor for its weights."""
    wide, rate = as_dtype(problem.query.dtype).wide, problem.options.drop_rate
    if rate:
        draws = (philox.words(problem.generator, problem.mask_shape()) >> 8) / 2**24
        factors = cast((draws >= np.float32(rate)) / (1 - rate if rate < 1 else 1), wide)
    for batch in range(problem.batch):
        sequence = _Sequence(problem, batch, wide, bad_page)
        yield sequence, factors[batch, ..., : sequence.k.shape[1]] if rate else 1


def _store(target: Array, values: Array) -> None:
    target[...] = cast(values, as_dtype(target.dtype))


def forward(problem: Problem, bad_page: Fault, output: Array, lse: Array | None) -> None:
    for sequence, keep in _sequences(problem, bad_page):
        scores, _ = sequence.scores()
        peak = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
        total = weights.sum(-1, keepdims=True)
        _store(
            sequence.rows(output, sequence.queries),
            (weights * keep) @ sequence.v / np.where(total == 0, 1, total),
        )
        if lse is not None:
            _store(sequence.rows(lse, sequence.queries), (peak + np.log(total))[..., 0])


def backward(
    problem: Problem, bad_page: Fault, grad: Array, lse: Array, delta: Array, grads: list[Any]
) -> None:
    grad_q, grad_k, grad_v, grad_scores = grads
    for sequence, keep in _sequences(problem, bad_page):
        rows, queries = sequence.rows, sequence.queries
        (scores, slope), dy = sequence.scores(), cast(rows(grad, queries), sequence.wide)
        offset = rows(lse, queries)[..., None]
        weights = np.exp(scores - np.where(offset == -np.inf, 0, offset))
        ds = weights * (keep * (dy @ sequence.v.mT) - rows(delta, queries)[..., None])
        if grad_scores is not None:
            grad_scores[sequence.batch, ..., : ds.shape[-1]] = ds
        ds = ds * slope * problem.scale
        _store(rows(grad_q, queries), ds @ sequence.k)
        for target, by_head in ((grad_k, ds.mT @ sequence.q), ((grad_v), (weights * keep).mT @ dy)):
            grouped = by_head.reshape(problem.key_heads, sequence.group, *by_head.shape[1:])
            _store(rows(target, sequence.keys), grouped.sum(1))
