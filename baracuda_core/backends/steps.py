"""The three kinds of step that a plan is made of."""

import re
from collections.abc import Callable, Sequence
from struct import pack
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native
from baracuda_core.backends.arguments import (
    ADDRESS,
    OWN_DATA,
    PER_STREAM,
    STREAM,
    WORD,
    Argument,
    Hole,
    Packed,
    lay_out,
    packed,
)
from baracuda_core.backends.ref import Ref
from baracuda_core.base import forks
from baracuda_core.base.memory import array_at
from baracuda_core.base.spec import Number

WARP = 32  # threads
_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6  # CUlaunchAttributeID
_FUNCTOR = re.compile(r"\bFormula\b")


class Kernel(NamedTuple):
    source: str  # under kernels_cu/, or an absolute path
    name: str  # an instantiation in namespace bc, such as "softmax<Row<...>, bf16>"
    prelude: str = ""  # generated #includes and declarations that the name uses
    contracts: bool = True  # the compiler may join a product and a sum, as its context suggests

    @property
    def template(self) -> str:
        return self.name.partition("<")[0]

    def labelled(self, label: str) -> "Kernel":
        """Profilers then show `map<silu_mul_op, ...>`, where every op would have `map<Formula`."""
        if not label or "struct Formula {" not in self.prelude:
            return self
        name = _FUNCTOR.sub(f"{label}_op", self.name)
        prelude = f"{self.prelude}\nstruct {label}_op : Formula {{}};"
        return self._replace(name=name, prelude=prelude)


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    cluster: int
    arguments: Sequence[Packed]
    overlaps: bool = False

    def add_to(self, program: _native.Program, function: int) -> None:
        (data, _, holes, _), offsets = lay_out(self.arguments)
        attributes = [(_CLUSTER_DIMENSION, self.cluster, 1, 1)] if self.cluster > 1 else []
        if self.overlaps:
            attributes.append((_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
        # The driver refuses 2^31 blocks, but the memory for so large a result runs out first.
        sizes = [min(blocks, 2**31) for blocks in self.grid], self.block, self.shared_bytes
        program.add_launch(self.kernel.template, function, *sizes, attributes, data, holes, offsets)


class ByAddress(NamedTuple):
    """An argument of a library call that is passed as a host pointer to its value."""

    value: Packed


CURRENT_STREAM = Packed(WORD, 8, [(0, STREAM, 0, 0)])


def per_stream(values: _native.PerStream) -> Packed:
    return Packed(WORD, 8, [(0, PER_STREAM, values.address, 0)])


class Call(NamedTuple):
    """A C function that takes integers and pointers, and returns 0 for success."""

    library: str  # as cuda.pathfinder names it, or "driver"
    symbol: str
    arguments: Sequence[Argument | ByAddress]

    def encoded(self, address: int) -> tuple[str, int, int, bytes, Sequence[Hole]]:
        """A word for each argument, then the values that are passed by address."""
        words: list[int] = []
        holes: list[Hole] = []
        count, values = len(self.arguments), b""
        for at, argument in zip(range(0, 8 * count, 8), self.arguments):
            word = 0
            if type(argument) is int:
                word = argument % 2**64
            elif isinstance(argument, Ref):
                holes.append((at, ADDRESS, argument.slot, argument.offset))
            elif argument is not None:
                if isinstance(argument, ByAddress):
                    data, align, own, _ = argument.value
                    values += bytes(-(8 * count + len(values)) % align)
                    holes.append((at, OWN_DATA, 0, start := 8 * count + len(values)))
                    values += data
                else:
                    (data, _, own, _), start = packed(argument), at
                    word = int.from_bytes(data, "little")
                for place, kind, index, offset in own:
                    holes.append((start + place, kind, index, offset))
            words.append(word)
        return (
            self.symbol,
            address,
            count,
            pack(f"{count}Q", *words) + values + bytes(-len(values) % 8),
            holes,
        )


class Calls(NamedTuple):
    calls: Sequence[Call]
    mutex: _native.Mutex | None = None  # held across them all
    code: object = None  # owns the kernels that they launch, so a CUDA graph must keep it

    @property
    def symbol(self) -> str:
        """Of the call that does the work, which is the last but for a clean-up."""
        return next(call.symbol for call in reversed(self.calls) if "Destroy" not in call.symbol)


class Frame(NamedTuple):
    """What a callback learns when its plan runs."""

    addresses: Sequence[int]
    numbers: Sequence[tuple[int, float, float]]
    stream: int

    def address(self, ref: Ref) -> int:
        return self.addresses[ref.slot] + ref.offset

    def value(self, argument: Any) -> Any:
        """Refs to host memory as arrays, and Numbers as numbers, in lists too."""
        if isinstance(argument, Ref):
            return array_at(self.address(argument), argument, readonly=not argument.writable)
        if isinstance(argument, Number):
            if argument.index is None:
                return argument.value
            integer, real, imaginary = self.numbers[argument.index]
            whole = integer % 2**64 if real >= 2**63 else integer
            forms = {"bool": bool(integer), "int": whole, "float": real}
            return forms.get(argument.dtype.kind, complex(real, imaginary))
        if type(argument) in (list, tuple):
            return type(argument)(map(self.value, argument))
        return argument


class Callback(NamedTuple):
    function: Callable[[Frame], None]

    def add_to(self, program: _native.Program) -> None:
        def run(*frame: Any) -> None:
            with forks.held_off(), np.errstate(all="ignore"):
                self.function(Frame(*frame))

        program.add_callback(run)


Step = Launch | Calls | Callback
