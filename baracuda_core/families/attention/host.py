"""Prefill attention in NumPy, one sequence at a time. The problem's tensors are arrays here."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from baracuda_core.backends.steps import Frame
from baracuda_core.base.dtypes import as_dtype
from baracuda_core.families import checks
from baracuda_core.families.attention.problem import UNBOUNDED, Faults, Problem
from baracuda_core.ir import philox, to_numpy
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.nodes import Node
from baracuda_core.schedules.attention.mods import FIRST, Mods, cotangents
from baracuda_core.schedules.attention.problem import Upstream


def _span(
    offsets: Any, lengths: Any, batch: int, rows: int, most: int | None, bad: Faults
) -> slice:
    """As Sequences in problem.cuh, with the checks of sequences.cu."""
    first = 0 if offsets is None else int(offsets[batch])
    if not 0 <= first <= rows:
        raise bad.offset.exception(first)
    if lengths is not None:
        end = first + int(lengths[batch])
    else:
        end = rows if offsets is None else int(offsets[batch + 1])
    if not first <= end <= rows:
        raise bad.offset.exception(end) if lengths is None else bad.length.exception(end - first)
    if most and end - first > most:
        raise bad.too_long.exception(end - first)
    return slice(first, end)


class HostMods:
    """Mods whose tensors are arrays."""

    def __init__(self, mods: Mods, frame: Frame) -> None:
        self.product, self.score, self.mask = mods.product, mods.score or mods.product, mods.mask
        arrays = (operand.array(frame) for operand in mods.operands)
        self.operands = [np.broadcast_to(x, mods.shape) if np.ndim(x) else x for x in arrays]
        self.terms = [(source, at, frame.value(target)) for source, at, target in mods.terms]
        self.checks = mods.checks


class _Sequence:
    """Its arrays are [heads, length, size], with keys and values repeated for each query head."""

    def __init__(self, problem: Problem, mods: HostMods, batch: int, bad: Faults) -> None:
        self.problem, self.mods, self.batch = problem, mods, batch
        self.wide = wide = mods.product.dtype
        options, table, axis = problem.options, problem.page_table, 0 if problem.packed else 2
        rows = problem.query.shape[axis]
        self.queries = _span(problem.query_offsets, None, batch, rows, options.max_queries, bad)
        self.group = problem.heads // problem.key_heads
        offsets, lengths = problem.key_offsets if table is None else None, problem.key_lengths
        rows = problem.key.shape[axis] if table is None else table.shape[1] * problem.key.shape[1]
        self.keys = _span(offsets, lengths, batch, rows, options.max_keys, bad)
        queries, keys = (span.stop - span.start for span in (self.queries, self.keys))
        self.shift = (keys - queries) * options.from_end
        ahead = np.arange(keys) - np.arange(queries)[:, None] - self.shift
        self.in_window = (options.right == UNBOUNDED) | (ahead <= options.right)
        self.in_window &= (options.left == UNBOUNDED) | (-ahead <= options.left)
        k, v = (
            self.rows(x, self.keys) if table is None else self._from_pages(x, table[batch], bad)
            for x in (problem.key, problem.value)
        )
        self.q = cast(self.rows(problem.query, self.queries), wide)
        self.k, self.v = (cast(x, wide).repeat(self.group, 0) for x in (k, v))
        self.v = self.v if problem.v_scale is None else self.v * cast(problem.v_scale, wide)
        self.products = self.q @ self.k.mT * problem.scale
        sinks = cast(-np.inf if problem.sinks is None else problem.sinks, wide)
        self.sink = np.broadcast_to(sinks, (problem.batch, problem.heads))[batch, :, None, None]

    def _from_pages(self, pages: Array, table: Array, bad: Faults) -> Array:
        """Keys that no query sees are not read."""
        positions, size = np.flatnonzero(self.in_window.any(0)), pages.shape[1]
        page = table[positions // size]
        checks.host_indices(page, len(pages), bad.page)
        gathered = np.zeros((self.keys.stop, *pages.shape[2:]), pages.dtype)
        gathered[positions] = pages[page, positions % size]
        return gathered.swapaxes(0, 1)

    def rows(self, array: Array, span: slice) -> Array:
        return array[span].swapaxes(0, 1) if self.problem.packed else array[self.batch, :, span]

    def weights(self, scores: Array) -> tuple[Array, Array, Array]:
        """Relative to each row's peak; that peak; and their total, with the sink's."""
        peak = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), self.sink)
        weights = _relative(scores, peak)
        return weights, peak, weights.sum(-1, keepdims=True) + _relative(self.sink, peak)

    def evaluate(self, roots: Sequence[Node], *more: Array) -> list[Array]:
        """Nodes of the mods, at each pair. `more` are operands that follow the mods' own."""
        shape = heads, queries, keys = self.products.shape
        own = [
            x[self.batch, :, :queries, :keys] if isinstance(x, np.ndarray) and x.ndim else x
            for x in self.mods.operands
        ]
        pair = self.batch, *np.indices((heads, queries, keys), sparse=True), self.shift
        found = to_numpy.evaluate((*roots,), [self.products, *pair, *own, *more])
        return [np.broadcast_to(x, shape) for x in found]

    def scores(self) -> Array:
        scores, kept, *_ = self.evaluate([self.mods.score, self.mods.mask, *self.mods.checks])
        self.seen = self.in_window & kept
        return np.where(self.seen, scores, -np.inf)

    def through_mods(self, ds: Array) -> Array:
        """From the scores' cotangents, those of the scaled products. It adds the mods' terms."""
        mods = self.mods
        sources = mods.product, *(source for source, _, _ in mods.terms)
        roots = cotangents(mods.score, sources, FIRST + len(mods.operands))
        of_products, *terms = (np.where(self.seen, x, 0) for x in self.evaluate(roots, ds))
        for term, (_, offset, target) in zip(terms, mods.terms):
            np.add.at(target.reshape(-1), self.evaluate([offset])[0], term)
        return of_products


def _sequences(problem: Problem, mods: HostMods, bad: Faults) -> Iterator[tuple[_Sequence, Any]]:
    """Each, with dropout's factor for its weights."""
    wide, rate = as_dtype(problem.query.dtype).wide, problem.options.drop_rate
    if rate:
        draws = (philox.words(problem.generator, problem.mask_shape()) >> 8) / 2**24
        factors = cast((draws >= np.float32(rate)) / (1 - rate if rate < 1 else 1), wide)
    for batch in range(problem.batch):
        sequence = _Sequence(problem, mods, batch, bad)
        yield sequence, factors[batch, ..., : sequence.k.shape[1]] if rate else 1


def _store(target: Array, values: Array) -> None:
    target[...] = cast(values, as_dtype(target.dtype))


def _relative(scores: Array, offset: Array) -> Array:
    return np.asarray(np.exp(scores - np.where(offset == -np.inf, 0, offset)))


def forward(
    problem: Problem,
    mods: HostMods,
    bad: Faults,
    output: Array,
    lse: Array | None,
    mass: Array | None,
) -> None:
    for sequence, keep in _sequences(problem, mods, bad):
        scores, rows, queries = sequence.scores(), sequence.rows, sequence.queries
        weights, peak, total = sequence.weights(scores)
        _store(
            rows(output, queries), (weights * keep) @ sequence.v / np.where(total == 0, 1, total)
        )
        rounded = peak + np.log(total)
        for target, values in ((lse, rounded), (mass, total * _relative(peak, rounded))):
            if target is not None:
                _store(rows(target, queries), values[..., 0])


def backward(
    problem: Problem,
    mods: HostMods,
    bad: Faults,
    given: Sequence[Any],
    delta: Array,
    grads: list[Any],
) -> None:
    up, (grad_q, grad_k, grad_v) = Upstream(*given), grads
    for sequence, keep in _sequences(problem, mods, bad):
        rows, queries = sequence.rows, sequence.queries
        scores, dy = sequence.scores(), cast(rows(up.grad, queries), sequence.wide)
        if up.mass is None:
            weights, _, mass = sequence.weights(scores)
        else:
            weights = _relative(scores, rows(up.lse, queries)[..., None])
            mass = rows(up.mass, queries)[..., None]
        weights /= np.where(mass == 0, 1, mass)
        ds = weights * (keep * (dy @ sequence.v.mT) - rows(delta, queries)[..., None])
        ds = sequence.through_mods(ds) * problem.scale
        _store(rows(grad_q, queries), ds @ sequence.k)
        for target, by_head in ((grad_k, ds.mT @ sequence.q), ((grad_v), (weights * keep).mT @ dy)):
            grouped = by_head.reshape(problem.key_heads, sequence.group, *by_head.shape[1:])
            _store(rows(target, sequence.keys), grouped.sum(1))
