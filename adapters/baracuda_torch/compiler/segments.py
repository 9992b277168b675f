"""Steps grouped into plans.

A graph is one plan unless a step that runs alone needs a result of it, or it is long. A long one is
cut where it repeats. Equal layers then share a plan, so a new length plans one layer and not all,
and a backward pass frees each layer's activations before it allocates the next one's gradients.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from baracuda_torch.compiler.lowering import Lowered, Lowering, Way
from baracuda_torch.compiler.steps import Step, Use

_LONGEST = 400  # steps of a plan
_CALL_COST = 4  # of a plan's call, in steps that are planned


class Body(NamedTuple):
    """Its values are numbered from 0: tensors, sizes, then the steps' results."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


class Segment(NamedTuple):
    body: Body
    tensors: list[int]
    sizes: list[int]
    results: list[int]

    @property
    def uses(self) -> list[int]:
        return self.tensors + self.sizes


def scheduled(lowering: Lowering) -> list[Segment | Lowered]:
    groups = [*_groups(lowering.steps)]
    needed = {x.number for x in lowering.outputs if type(x) is Use}
    made: list[Segment | Lowered] = []
    for group in reversed(groups):
        if isinstance(group, Lowered):
            made.append(group)
            needed.update(group.step.uses)
        elif (segment := _segment([x.step for x in group], lowering.tensors, needed)).results:
            made.append(segment)
            needed.difference_update(segment.results)
            needed.update(segment.uses)
    return made[::-1]


def _has_effects(target: Any) -> bool:
    """All that is not known to have none."""
    if isinstance(target, torch._ops.OpOverload):
        return bool(target._schema.is_mutable) or target.namespace not in ("aten", "baracuda")
    return isinstance(target, torch._ops.OperatorBase)


def _groups(steps: Sequence[Lowered]) -> Iterator[Sequence[Lowered] | Lowered]:
    """A step that needs nothing of the plan so far runs before it. Those that run alone keep their
    order, and so their random draws."""
    pending: dict[int, Lowered] = {}
    for x in steps:
        if x.way.is_planned:
            pending[x.step.result] = x
            continue
        if _has_effects(x.step.target) or not pending.keys().isdisjoint(x.step.uses):
            yield from _pieces(pending)
            pending = {}
        yield x
    yield from _pieces(pending)


def _pieces(run: dict[int, Lowered]) -> Iterator[Sequence[Lowered]]:
    """Each repeats the views and the widening casts that it reads, which are then not stored."""

    def with_sources(x: Lowered, piece: dict[int, Lowered]) -> None:
        for number in x.step.uses:
            if (
                number not in piece
                and number in run
                and run[number].is_free
                and run[number].step.order is None
            ):
                with_sources(run[number], piece)
        piece[x.step.result] = x

    for steps in _cut([*run.values()]):
        piece: dict[int, Lowered] = {}
        for x in steps:
            with_sources(x, piece)
        yield [*piece.values()]


def _cut(run: Sequence[Lowered]) -> Iterator[Sequence[Lowered]]:
    """Before each call of one opaque op, whose operands are in memory anyway: that which leaves the
    least to plan."""
    places, kinds = defaultdict(list), dict[Any, int]()
    numbered = tuple(kinds.setdefault(x.signature, len(kinds)) for x in run)
    for i, x in enumerate(run if len(run) > _LONGEST else ()):
        if x.way is Way.OPAQUE and i:
            places[numbered[i]].append(i)
    if not places:
        yield run
        return

    def cost(cuts: list[int]) -> tuple[int, int]:
        pieces = {numbered[a:b] for a, b in pairwise([0, *cuts, len(run)])}
        repeats = len(pieces) <= len(cuts)
        return sum(map(len, pieces)) + _CALL_COST * len(cuts) * repeats, max(map(len, pieces))

    for a, b in pairwise([0, *min(places.values(), key=cost), len(run)]):
        yield from _cut(run[a:b])


def _segment(steps: Sequence[Step], tensors: Collection[int], needed: Collection[int]) -> Segment:
    own = dict.fromkeys(step.result for step in steps)
    given = [n for n in dict.fromkeys(n for step in steps for n in step.uses) if n not in own]
    inputs = [n for n in given if n in tensors], [n for n in given if n not in tensors]
    local = {n: i for i, n in enumerate([*inputs[0], *inputs[1], *own])}

    def renumbered(step: Step) -> Step:
        return step.with_uses(lambda n: Use(local[n]))._replace(result=local[step.result])

    results = [n for n in own if n in needed]
    body = Body((*map(renumbered, steps),), tuple(local[n] for n in results))
    return Segment(body, *inputs, results)
