"""A region of a module's code, run as one plan and one autograd node.

It is traced once for each layout of its tensors. A warm call only checks the guards, which the
modules of one class share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from operator import call
from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_core.api.cached_trace import CachedTrace, Capture, Tracer, fused_op
from baracuda_core.api.front import Values
from baracuda_core.api.guards import Opaque, StandIn
from baracuda_core.api.trace import Recording, current
from baracuda_core.api.traced import Traced
from baracuda_core.base.log import log
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.op import Op
from baracuda_core.planning import call_text
from baracuda_core.planning.program import Call
from baracuda_torch.front import BUSY, TORCH
from baracuda_torch.patching.linears import LinearSandbox
from baracuda_torch.patching.rewrites import RegionTrace, memory_of
from baracuda_torch.patching.sandbox import Policy

# From the region's tensors and its plan's outputs to a result.
Getter = Callable[[Sequence[Tensor], Sequence[Tensor]], Any]


class _Capture(Capture):
    def region(self, parts: frozenset[str]) -> CachedTrace:
        self.recording = trace = RegionTrace(self, parts)
        shown: dict[int, tuple[StandIn, Traced]] = {}

        def show(tensor: StandIn) -> Traced:
            if id(tensor) not in shown:
                shown[id(tensor)] = tensor, (x := trace.traced(tensor))
                real = self.real(tensor)
                trace.guarded[id(real)] = trace.guarded[memory_of(real)] = x
                trace.buffers += [x] * (real.ndim <= 1 and not real.requires_grad)
            return shown[id(tensor)][1]

        self.sandbox.shown = show
        try:
            with Recording(trace):
                function, args, names, named = self.sandbox.given(0)
                trace.buffers.clear()  # of the arguments, which may share their memory
                result = function(*args, **dict(zip(names, named)))
                self.sandbox.check_unchanged()
                outputs = [trace.laid_out(x) for x in leaves(result) if isinstance(x, Traced)]
            written = [each for each in shown.values() if not self._is_given(each[1])]
            self._refuse_reads([tensor for tensor, _ in written], outputs)
            outputs = [x for x in outputs if not self._is_given(x)]
            numbers = {x.value.data for x in outputs}
            outputs = [x for x in outputs if numbers.isdisjoint(self._bases(x.value.data))]
            holes = trace.results(outputs := [*outputs, *(x for _, x in written)])
            self.positions = {x.value.data: hole.index for x, hole in zip(outputs, holes)}
            writes = [(self.place(tensor), self.positions[x.value.data]) for tensor, x in written]
            self.made.returns = self._getter(result), writes
            self.note_constants(trace, outputs, holes)
        finally:
            trace.close()
        return self.made

    def results(self, op: Op, values: Values, *rest: Any, **named: Any) -> list[Any]:
        """A rewrite leaves the random keys of the calls that it replaces unused."""
        self.keys = [x for x in leaves(values[1]) if type(x) is Spec]
        return super().results(op, values, *rest, **named)

    def _refuse_reads(self, written: list[StandIn], outputs: list[Traced]) -> None:
        """The backward pass could need the old value of a buffer that the results depend on."""
        recorder = self.recording.recorder
        read = (recorder.sources[n] for n in recorder.program([x.value for x in outputs]).operands)
        if not {*map(id, read)}.isdisjoint(map(id, written)):
            raise Opaque("it reads a buffer that it updates")

    def _is_given(self, x: Traced) -> bool:
        return self.recording.recorder.is_given(x.value.data)

    def _getter(self, x: Any) -> Getter:
        if type(x) in (tuple, list):
            kind, items = type(x), [*map(self._getter, x)]
            return lambda tensors, outputs: kind([get(tensors, outputs) for get in items])
        if isinstance(x, Traced):
            return self._tensor(x.value.data)
        if not self.sandbox.policy.is_constant(x):
            raise Opaque
        return lambda tensors, outputs: x

    def _maker(self, number: int) -> Call | None:
        return next((x for x in self.recording.recorder.calls if number in x.results), None)

    def _bases(self, number: int) -> Iterator[int]:
        while (maker := self._maker(number)) and maker.op.entry.view:
            yield (number := maker.operands[0])

    def _tensor(self, number: int) -> Getter:
        """A view of an input or of another result stays a view."""
        if number in self.positions:
            position = self.positions[number]
            return lambda tensors, outputs: outputs[position]
        if not (maker := self._maker(number)):
            place = self.place(self.recording.recorder.sources[number])
            return lambda tensors, outputs: tensors[place]
        (base,), view = map(self._tensor, maker.operands), getattr(bt, maker.op.name)
        _, *options = call_text.read(maker.template, [None], [])
        piece = maker.results.index(number)
        return lambda tensors, outputs: [*leaves(view(base(tensors, outputs), *options))][piece]


class _Tracer(Policy, Tracer):
    def __init__(self, parts: frozenset[str]) -> None:
        super().__init__(TORCH, RegionTrace, type(None))
        self.parts, self.sandbox_type = parts, partial(LinearSandbox, parts)

    def _traced(self, sandbox: Any, tensors: list[Any]) -> CachedTrace:
        """What fails is left to the module's own code, for as long as the guards read the same."""
        try:
            made = _Capture(TORCH, sandbox, tensors).region(self.parts)
            if sandbox.finds_triples():
                made = _Capture(TORCH, sandbox, tensors).region(self.parts)
            return made
        except Exception as error:
            log.debug("patch: a region is left to PyTorch: %r", error)
            return CachedTrace()
        finally:
            sandbox.values.clear()


_tracer = cache(_Tracer)


def fused(function: Callable[..., Any], parts: frozenset[str]) -> Callable[..., Any]:
    find = _tracer(parts).find

    def region(*args: Any, **kwargs: Any) -> Any:
        is_watched = current() or any(map(call, BUSY))
        if is_watched or not (found := find(function, args, kwargs)):
            return function(*args, **kwargs)
        program, tensors = found
        values = program.values(TORCH, tensors)
        outputs = program.detached(TORCH.direct(fused_op(), values, None, None))
        get, writes = program.returns
        if writes:
            torch._foreach_copy_([tensors[i] for i, _ in writes], [outputs[k] for _, k in writes])
        return get(tensors, outputs)

    return region
