"""Dense attention of 16-bit floats through cuDNN, causal or not, with grouped heads or without.

cuDNN rebuilds weights from a float32 log-sum-exp, which large scores round too much, and its
forward pass may fuse their scale into the exponent. Only the data shows such scores, so our own
kernels stand by after it, and do the call again if it had any.
"""

from functools import cache
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import contiguous_strides
from baracuda_core.catalog.op import Op
from baracuda_core.families.attention import flash
from baracuda_core.families.attention.backward import unpacked
from baracuda_core.families.attention.prefill import problem_of
from baracuda_core.families.attention.problem import UNBOUNDED, Problem
from baracuda_core.families.cudnn.frontend import Graph, add_graph
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.attention import hopper
from baracuda_core.schedules.attention.problem import has_large_scores
from baracuda_core.schedules.formulas import elementwise

# Multiply-adds in the scores. With fewer, cuDNN saves less than the kernels that stand by cost.
_MIN_WORK = 2**31
_TILE_ROWS = 128  # fewer queries take as long
_MANY_KEYS = 512
_ROUND_LENGTH, _MOST_ODD_SHAPES = 1024, 8


@cache
def _odd_shapes(backend: Backend, *heads: object) -> set[tuple[int, ...]]:
    return set()


def _may_compile(p: Builder, query: Ref, key: Ref) -> bool:
    """cuDNN compiles kernels for each shape. A model with fixed lengths has few, but text batches
    and decoding bring one at every step."""
    shape = query.shape[0], query.shape[2], key.shape[2]
    if not any(length % _ROUND_LENGTH for length in shape[1:]):
        return True
    if p.prefer.deterministic:  # the choice must not depend on earlier calls
        return False
    known = _odd_shapes(p.backend, query.dtype, query.shape[1], key.shape[1], query.shape[3])
    if len(known) < _MOST_ODD_SHAPES:
        known.add(shape)
    return shape in known


def _settings(p: Builder, problem: Problem) -> dict[str, Any]:
    """The options that the forward and backward nodes share. Refuses all that they do not cover."""
    query, key, value, options = problem[:4]
    extras = problem.mask, problem.slopes, problem.query_offsets, problem.key_lengths, problem.sinks
    windowed = options.left != UNBOUNDED or options.right not in (UNBOUNDED, 0)
    modified = options.softcap or options.mods or options.drop_rate
    if any(extras) or windowed or modified or not problem.scale > 0:
        raise Refused("it takes only plain and causal attention, with a positive scale")
    if not (query.size and key.size and value.size) or query.shape[3] % 8 or value.shape[3] % 8:
        raise Refused("it needs keys, and head sizes in multiples of 8")
    (batch, heads, queries, size), keys = query.shape, key.shape[2]
    shifted = options.right == 0 and options.from_end and queries != keys
    if shifted and queries > keys:
        raise Refused("some queries see no key")
    pays = (
        p.gpu.capability >= 90
        and batch * heads * max(queries, _TILE_ROWS) * keys * size >= _MIN_WORK
    )
    if not p.forced:
        if not pays:
            raise Refused("it gains only on large problems, from sm_90 on")
        few_to_many = queries < _TILE_ROWS and keys >= _MANY_KEYS
        too_wide = max(size, value.shape[3]) > hopper.WIDEST
        if p.gpu.capability == 90 and not (few_to_many or too_wide):
            raise Refused("on sm_90 it gains only for few queries to many keys, or wide heads")
        if not _may_compile(p, query, key):
            raise Refused("it would compile for each new length")
    mask = "use_causal_mask_bottom_right" if shifted else "use_causal_mask"
    return {"attn_scale": problem.scale, mask: options.right == 0}


def _described(ref: Ref) -> Ref:
    """cuDNN checks the strides of axes of length 1 too."""
    dense = contiguous_strides(ref.shape)
    strides = [step if n > 1 else usual for n, step, usual in zip(ref.shape, ref.strides, dense)]
    return ref.view(ref.shape, strides)


def _readable(p: Builder, ref: Ref) -> Ref:
    if has_aligned_rows(ref) and min(_described(ref).strides) > 0:
        return _described(ref)
    return p.copy(p.empty(ref.shape, ref.dtype), ref)


def _with_operands(p: Builder, problem: Problem) -> Problem:
    query, key, value = (_readable(p, ref) for ref in problem[:3])
    return problem._replace(query=query, key=key, value=value)


def plan(
    p: Builder, op: Op, arguments: dict[str, Any], output: Ref, lse: Ref | None, mass: Any = None
) -> None:
    problem = problem_of(op, arguments)
    settings, rows = _settings(p, problem), problem.query.shape[:3]
    problem, output = (
        _with_operands(p, problem),
        _described(output.reshape(*rows, output.shape[-1])),
    )
    sums = lse or p.empty(rows, output.dtype.wide)

    def describe(graph: Graph) -> None:
        attended, statistics = graph.nodes.sdpa(
            *map(graph.input, problem[:3]), generate_stats=True, **settings
        )
        graph.output(attended, output)
        graph.output(statistics, sums.view((*rows, 1)))

    add_graph(p, output.dtype, describe)
    if mass:
        elementwise(p, "1", mass)
    flash.forward(p, problem, output, sums, mass, has_large_scores(p, sums, True))


def plan_backward(p: Builder, arguments: dict[str, Any], outputs: list[Any]) -> None:
    problem, up = unpacked(arguments)
    settings = _settings(p, problem)
    if up.grad_lse:
        raise Refused("it takes no gradient for the log-sum-exp")
    problem = _with_operands(p, problem)
    # The output and its gradient must lie alike.
    output, grad = (_readable(p, ref) for ref in (up.output, up.grad))
    if grad.strides != output.strides:
        output, grad = (p.dense(ref).view(ref.shape) for ref in (output, grad))
    operands = *problem[:3], output, grad, p.dense(up.lse).view((*up.lse.shape, 1))

    def describe(graph: Graph) -> None:
        gradients = graph.nodes.sdpa_backward(*map(graph.input, operands), **settings)
        for tensor, ref in zip(gradients, outputs):
            graph.output(tensor, _described(ref))

    add_graph(p, output.dtype, describe)
    up = up._replace(output=output, grad=grad)
    flash.backward(p, problem, up, outputs[:3], needed=has_large_scores(p, up.lse, True))
