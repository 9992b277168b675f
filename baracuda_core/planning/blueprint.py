"""A whole call, planned: its slots, its steps, and what must be allocated for it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native, catalog
from baracuda_core.backends import backend_for
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BaracudaError,
    UnsupportedError,
)
from baracuda_core.base.log import log
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Number, Spec, View
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.catalog.signature import Leaves, constant, is_tensor
from baracuda_core.planning import notation
from baracuda_core.planning.assembly import Assembly, NoSku
from baracuda_core.planning.inference import Inferred, blame
from baracuda_core.planning.namespace import leaves, map_leaves
from baracuda_core.planning.selection import preference_within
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
    wanted: bool = False  # its gradient is
    cast: DType | None = None  # the op reads a copy in this dtype


class Blueprint:
    """Slots are the tensor arguments, then out=, then the results, casts and snapshots, then the
    workspace.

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
        saved: Saved = False,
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
        self._seen.append(seen := self._see(value))
        if not seen.cast:
            return seen.ref
        cast = Ref.copied(seen.ref.like(seen.cast))
        cast.device = seen.ref.device
        return cast

    def _plan(
        self, out: Any, saved: Saved, adapt: Callable[[Spec], Spec] | None, prefer: Preference
    ) -> None:
        call, p = self.call, self.builder
        mutated = call.op.mutated(call.arguments)
        for (name, _), seen in zip(call.tensors, self._seen):
            if p.add_slot(seen.ref, writable=name in mutated).writable:
                self._check_writable(name, seen)
        outputs = len(call.op.entry.outputs)
        given = self._given(out, list(leaves(call.results[:outputs])))
        self._check_apart(given)
        self.inputs, p.given = list(p.slots), len(p.slots)
        unused = (seen.ref for seen in given)

        def target(spec: Spec) -> Spec:
            if ref := next(unused, None):
                return ref
            if isinstance(spec, View) and adapt is None:
                return spec
            return self._add_result(adapt(spec) if adapt else spec)

        self.results = map_leaves(target, call.op.asked(call.results, saved))
        aliases = {
            id(ref): None if same is None else tuple(call.tensors[slot][0] for slot in same)
            for ref, _, same, *_ in given
        }
        for ref, _, same, *_ in given:  # so that a planner can tell when it works in place
            for slot in same or ():
                if (input := call.tensors[slot][1]).dtype is ref.dtype:
                    input.slot = ref.slot
        if call.device != "cpu":
            self.assembly.upload_host_tensors(call)
        self._cast()
        first = len(self.assembly.chosen)
        if isinstance(next(leaves(self.results), None), View):
            self.assembly.write(call, [None], {}, prefer)
        else:
            self.assembly.write(call, self.results, aliases, prefer)
        if log.isEnabledFor(logging.DEBUG):
            adapted = [Seen(ref) for ref in leaves(self.results[:outputs])] if adapt else []
            targets = [notation.write(seen.ref, seen.same) for seen in given or adapted]
            self.assembly.log(call, first, saved, targets)

    def _add_result(self, spec: Spec) -> Ref:
        ref = self.builder.add_slot(Ref.copied(spec), writable=True)
        ref.device = self.call.device
        return ref

    def _cast(self) -> None:
        """A cast has a slot, since a backward pass may keep it."""
        p = self.builder
        for (_, ref), seen in zip(self.call.tensors, self._seen):
            if seen.cast:
                p.add_slot(ref, writable=True)
                self._copy("astype", ref, seen.ref, seen.cast)

    def snapshot(self, ref: Ref) -> Ref:
        """A new result: a dense copy of `ref`, as it is when the call's own steps are done."""
        return self._copy("snapshot", self._add_result(ref.like()), ref)

    def _copy(self, name: str, target: Ref, *values: Any) -> Ref:
        op, assembly = catalog.find(name), self.assembly
        call, first = Inferred(op, op.arguments(*values)), len(assembly.chosen)
        assembly.write(call, [target], {}, preference_within(op, self.builder.prefer))
        assembly.log(call, first, False)
        return target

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

    @property
    def wanted(self) -> list[bool]:
        return [seen.wanted for seen in self._seen]

    def program(self) -> _native.Program:
        return program_of(self.call.op, self.builder)


def program_of(op: Op, p: Builder) -> _native.Program:
    try:
        return p.backend.program(p)
    except BaracudaError as error:
        raise blame(op, error) from None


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
