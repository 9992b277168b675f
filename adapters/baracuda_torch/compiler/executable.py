"""Running a graph's plans, and the steps between them."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from baracuda_core.catalog.signature import RUNTIME, STATIC
from baracuda_torch.compiler.layers import conformed
from baracuda_torch.compiler.lowering import Lowered, Lowering, Way
from baracuda_torch.compiler.segments import Body, Segment, scheduled
from baracuda_torch.compiler.steps import Step, Use, aten, evaluated, is_ours
from baracuda_torch.routing import recording, serving
from baracuda_torch.routing.calls import Declined
from baracuda_torch.routing.table import is_view, translation_of

Values = dict[int, Any]
Instruction = tuple[Callable[[Values], None], list[int]]  # with the values that die at it


class Executable:
    """Plain data, but for the dispatchers that it makes at its first call."""

    def __init__(self, lowering: Lowering) -> None:
        self.inputs, self.constants, self.outputs = (
            lowering.inputs,
            lowering.constants,
            lowering.outputs,
        )
        self.work = [
            x if isinstance(x, Segment) else x._replace(signature=None) for x in scheduled(lowering)
        ]
        self._instructions: list[Instruction] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_instructions": []}

    def __call__(self, inputs: list[Any]) -> list[Any]:
        """It empties `inputs`, and drops each value after its last use."""
        values = {**self.constants, **dict(zip(self.inputs, inputs))}
        inputs.clear()
        for run, dead in self._instructions or self._link():
            run(values)
            for number in dead:
                del values[number]
        return [values[x.number] if type(x) is Use else x for x in self.outputs]

    def _link(self) -> list[Instruction]:
        dispatchers: dict[str, Callable[..., Any]] = {}
        live = {x.number for x in self.outputs if type(x) is Use}
        made: list[Instruction] = []
        for x in reversed(self.work):
            if isinstance(x, Segment):
                if (key := repr(x.body)) not in dispatchers:  # in which 1 is not 1.0
                    function = partial(_recorded, x.body)
                    dispatchers[key] = recording.dispatcher("graph", [RUNTIME, STATIC], function)
                run, touched = partial(_run_segment, x, dispatchers[key]), x.uses
            else:
                run, touched = partial(_run_alone, x), [*x.step.uses, x.step.result]
            made.append((run, [*{*touched} - live]))
            live.update(touched)
        self._instructions = made[::-1]
        return self._instructions


def _recorded(body: Body, ops: Any, tensors: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    values = [*tensors, *sizes]
    try:
        for step in body.steps:
            values.append(evaluated(ops, step, values))
    except recording.NoProgram:
        raise Declined from None
    return [values[number] for number in body.outputs]


def _run_segment(segment: Segment, dispatch: Callable[..., Any], values: Values) -> None:
    tensors, sizes = [values[n] for n in segment.tensors], [values[n] for n in segment.sizes]
    made = serving.attempt(dispatch, tensors, sizes)
    if made is NotImplemented:
        warnings.warn(
            "torch.compile: a plan refused these tensors, so its ops run one by one", stacklevel=1
        )
        made = _step_by_step(segment.body, [*tensors, *sizes])
    values.update(zip(segment.results, made))


def _step_by_step(body: Body, values: list[Any]) -> list[Any]:
    """Where some op refuses these sizes or tensors, which PyTorch then computes."""
    for step in body.steps:
        if step.target in (aten.view.default, aten._unsafe_view.default):
            step = step._replace(target=aten.reshape.default)
        made = _called(step, values, bool(translation_of(step.target)) and not is_view(step.target))
        if step.order is not None:
            made = conformed(made, made.dtype, step.order)
        values.append(made)
    return [values[number] for number in body.outputs]


def _run_alone(x: Lowered, values: Values) -> None:
    routed = x.way is Way.ALONE and not is_ours(x.step.target)
    values[x.step.result] = _called(x.step, values, routed)


def _called(step: Step, values: Any, routed: bool) -> Any:
    args, kwargs = step.arguments(values)
    made = serving.server(step.target)(args, kwargs) if routed else NotImplemented
    return step.target(*args, **kwargs) if made is NotImplemented else made
