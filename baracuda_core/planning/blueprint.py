"""A whole call, planned: its slots, its steps, and what must be allocated for it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native
from baracuda_core.backends import backend_for
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BaracudaError,
    UnsupportedError,
)
from baracuda_core.base.log import log
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Number, Spec, View
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import Leaves, constant, is_tensor
from baracuda_core.planning import notation
from baracuda_core.planning.assembly import Assembly, NoSku
from baracuda_core.planning.inference import Inferred, blame
from baracuda_core.planning.namespace import leaves, map_leaves
from baracuda_core.planning.sharing import Placed, first_overlap

_INTEGERS = int, np.integer
_NO_PREFERENCE = Preference()


class Seen(NamedTuple):
    """A tensor argument."""

    ref: Ref
    readonly: bool = False
    same: Collection[int] | None = ()  # for out=: the slots that it equals; None: overlaps in part
    # Among tensors whose extents overlap one that is written: their group, and its offset in that.
    place: tuple[int, int] | None = None


class Blueprint:
    """Slots are the tensor arguments, then out=, then `fresh` results, then the workspace.

    `results` has, for each of the op's, a Ref, a View, a list of either, or None.
    `adapt` gives the layout and dtype that the caller needs a result in.
    """

    def __init__(
        self,
        op: Op,
        values: Sequence[Any],
        see: Callable[[Any], Seen],
        prefer: Preference | None = None,
        out: Any = None,
        saved: bool = False,
        adapt: Callable[[Spec], Spec] | None = None,
        backend: Backend | None = None,
    ) -> None:
        self._see = see
        self._seen: list[Seen] = []
        numbers = count()
        make = Leaves(self._add_tensor, lambda value: Number(constant(value).dtype, next(numbers)))
        self.call = call = Inferred(op, values, make)
        self.number_count = next(numbers)
        try:
            if not isinstance(prefer, Preference | None):
                raise ArgumentTypeError(f"'prefer' must be a bc.Preference, not {prefer!r}")
            prefer = prefer or _NO_PREFERENCE
            if _past_int64(values):
                _settle_large_integers(call, values)
            self.assembly = Assembly(
                backend or backend_for(call.device), call.device, prefer, op.name
            )
            self.builder = self.assembly.builder
            self._plan(out, saved, adapt, prefer)
        except NoSku as refused:
            error = UnsupportedError(str(refused))
            error.verdicts = self.assembly.verdicts
            raise blame(op, error) from None
        except BaracudaError as error:
            raise blame(op, error) from None

    def _add_tensor(self, value: Any) -> Ref:
        self._seen.append(self._see(value))
        return self._seen[-1].ref

    def _plan(
        self, out: Any, saved: bool, adapt: Callable[[Spec], Spec] | None, prefer: Preference
    ) -> None:
        call, p = self.call, self.builder
        mutated = call.op.mutated(call.arguments)
        for (name, ref), seen in zip(call.tensors, self._seen):
            p.add_slot(ref, writable=name in mutated)
            if ref.writable:
                self._check_writable(name, seen)
        outputs = len(call.op.entry.outputs)
        given = self._given(out, list(leaves(call.results[:outputs])))
        self._check_apart(given)
        self.inputs, p.given = list(p.slots), len(p.slots)
        self.written = [ref.slot for ref in p.slots if ref.writable]
        self.fresh: list[Ref] = []
        unused = (seen.ref for seen in given)

        def target(spec: Spec) -> Spec:
            if ref := next(unused, None):
                return ref
            if isinstance(spec, View) and adapt is None:
                return spec
            self.fresh.append(p.add_slot(Ref.copied(adapt(spec) if adapt else spec), writable=True))
            self.fresh[-1].device = call.device
            return self.fresh[-1]

        self.results = map_leaves(target, call.results if saved else call.results[:outputs])
        self.results += [None] * (len(call.results) - len(self.results))
        aliases = {
            id(ref): None if same is None else tuple(call.tensors[slot][0] for slot in same)
            for ref, _, same, _ in given
        }
        for ref, _, same, _ in given:  # so that a planner can tell when it works in place
            for slot in same or ():
                if (input := call.tensors[slot][1]).dtype is ref.dtype:
                    input.slot = ref.slot
        if call.device != "cpu":
            self._upload_host_scalars()
        if isinstance(next(leaves(self.results), None), View):
            self.assembly.write(call, [None], {}, prefer)
        else:
            self.assembly.write(call, self.results, aliases, prefer)
        if log.isEnabledFor(logging.DEBUG):
            adapted = [Seen(ref) for ref in leaves(self.results[:outputs])] if adapt else []
            self._log(given or adapted, saved, prefer)

    def _log(self, out: list[Seen], saved: bool, prefer: Preference) -> None:
        """In full, so that `baracuda precompile --log` can plan the same call."""
        targets = ", ".join(notation.write(seen.ref, seen.same) for seen in out)
        more = [f"out=[{targets}]"] * bool(out) + ["saved=True"] * saved
        more += [f"prefer={tuple(prefer)}"] * (prefer != _NO_PREFERENCE)
        text = notation.write_call(self.call.op.name, self.call.arguments, *more)
        log.debug("planned %s on %s by %s", text, self.call.device, self.assembly.chosen[0][0].name)

    def _given(self, out: Any, specs: list[Spec]) -> list[Seen]:
        if out is None:
            return []
        tensors = list(leaves(out))
        if len(tensors) != len(specs) or not all(map(is_tensor, tensors)):
            raise ArgumentTypeError(f"'out' must be {len(specs)} tensor(s), one for each result")
        given = [self._see(tensor) for tensor in tensors]
        for seen, spec in zip(given, specs):
            ref = self.builder.add_slot(seen.ref, writable=True)
            self._check_writable("out", seen)
            if ref.shape != spec.shape:
                raise ArgumentValueError(f"'out' has shape {ref.shape}; it must be {spec.shape}")
            if not dtypes.can_cast(spec.dtype, ref.dtype):
                raise ArgumentTypeError(f"'out' is {ref.dtype}, which cannot hold {spec.dtype}")
        return given

    def _check_writable(self, name: str, seen: Seen) -> None:
        if seen.readonly:
            raise ArgumentValueError(f"'{name}' is read-only; pass a writable tensor")
        if geometry.overlaps_itself(seen.ref.shape, seen.ref.strides):
            raise ArgumentValueError(
                f"'{name}' has elements that share memory; pass a dense tensor"
            )
        if seen.ref.device != self.call.device:
            raise ArgumentValueError(f"'{name}' is on {seen.ref.device}, not {self.call.device}")

    def _check_apart(self, given: list[Seen]) -> None:
        """What an op mutates shares no element with another argument, and no out= with another."""
        if not given and not self.call.op.entry.mutates:
            return
        named = [*zip((name for name, _ in self.call.tensors), self._seen)]
        groups: dict[int, list[tuple[str, bool, Placed]]] = defaultdict(list)
        for name, seen in named + [("out", seen) for seen in given]:
            if seen.place:
                groups[seen.place[0]].append(
                    (name, seen.ref.writable, Placed(seen.place[1], seen.ref))
                )
        for members in groups.values():
            outs = [m for m in members if m[0] == "out"]
            mutated = [m for m in members if m[1] and m[0] != "out"]
            for writers, readers in (outs, []), (mutated, [m for m in members if not m[1]] + outs):
                if writers and (
                    pair := first_overlap([m[2] for m in writers], [m[2] for m in readers])
                ):
                    a, b = ((writers + readers)[i][0] for i in pair)
                    which = f"two tensors of '{a}'" if a == b else f"'{a}' and '{b}'"
                    raise ArgumentValueError(f"{which} share memory that is written; copy one")

    def _upload_host_scalars(self) -> None:
        p = self.builder
        for _, ref in self.call.tensors:
            if ref.device == "cpu":
                copy = p.empty((), ref.dtype)
                p.call(
                    Call(
                        "driver", "cuMemcpyAsync", (copy, ref.view(()), ref.nbytes, CURRENT_STREAM)
                    )
                )
                ref.slot, ref.offset, ref.device, ref.align = copy.slot, copy.offset, p.device, 16

    @property
    def workspace(self) -> Ref | None:
        slots = self.builder.slots
        return slots[-1] if len(slots) > len(self.inputs) + len(self.fresh) else None

    def program(self) -> _native.Program:
        p = self.builder
        try:
            return p.backend.program(p)
        except BaracudaError as error:
            raise blame(self.call.op, error) from None


def _past_int64(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, _INTEGERS):
            if not -(2**63) <= int(value) < 2**63:
                return True
        elif isinstance(value, (list, tuple)) and _past_int64(value):
            return True
    return False


def _settle_large_integers(call: Inferred, values: Sequence[Any]) -> None:
    """Kernels take a Python integer as an int64. A larger one has the right bits for a uint64
    alone, and elsewhere stands for a float or is refused. Inference checks what is `unbounded`."""
    for parameter, value in zip(call.op.parameters, values):
        if np.isscalar(value) and parameter.name in call.op.entry.unbounded:
            continue
        for given, bound in zip(leaves(value), leaves(call.arguments[parameter.name])):
            if not _past_int64([given]):
                continue
            is_real = isinstance(bound, Number | float) or "float" in parameter.types
            if not 0 <= int(given) < 2**64 or not (
                call.dtype is dtypes.uint64 or (is_real and call.dtype.inexact)
            ):
                raise ArgumentValueError(f"'{parameter.name}' is {given}, which int64 cannot hold")
            if isinstance(bound, Number) and call.dtype.inexact:
                bound.dtype = dtypes.float64
