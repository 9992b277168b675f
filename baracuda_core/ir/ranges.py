"""Integer arithmetic whose ranges are known: in 32 bits where they allow, and with no division by
a known number."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from baracuda_core.base.dtypes import DType, int32, int64, uint32, uint64
from baracuda_core.ir import nodes
from baracuda_core.ir.nodes import Node

_NARROWED = {"add", "sub", "mul", "neg", "abs", "minimum", "maximum", "floor_divide", "remainder"}
_NARROWED |= {"where", "bit_and", "eq", "ne", "lt", "le", "gt", "ge"}


class Range(NamedTuple):
    """Both ends are included. An affine node has a slope for each coordinate, is `origin` where
    they are all 0, and reaches both ends."""

    low: int
    high: int
    slopes: tuple[int, ...] | None = None
    origin: int = 0

    @staticmethod
    def of(dtype: DType) -> "Range":
        count = 2 if dtype.kind == "bool" else 256**dtype.itemsize
        return Range(-count // 2, count // 2 - 1) if dtype.kind == "int" else Range(0, count - 1)

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high

    @property
    def is_known(self) -> bool:
        return self.slopes is not None and not any(self.slopes)


_INT32 = Range.of(int32)


class Ranges:
    """Each coordinate runs from 0 to its length less 1. `operand(n, dtype)` makes a number an
    operand, so that a new value needs no new kernel."""

    def __init__(self, lengths: dict[Node, int], operand: Callable[[int, DType], Node]) -> None:
        self._lengths, self._operand = [*lengths.values()], operand
        self._known = {x: self._affine([int(x is y) for y in lengths], 0) for x in lengths}

    def __getitem__(self, x: Node) -> Range:
        if x.op == "constant":
            return self._affine((), int(x.value))
        return self._known.get(x) or Range.of(x.dtype)

    def bounded(self, x: Node, low: int, high: int) -> Node:
        """For a bound that the rules of `apply` miss."""
        found = self[x]
        self._known[x] = found._replace(low=max(found.low, low), high=min(found.high, high))
        if x.op == "cast" and x.args[0].dtype is int32:
            self._known[x.args[0]] = self._known[x]
        return x

    def number(self, n: int) -> Node:
        """As an int64."""
        found = self._affine((), n)
        self._known[x := self._operand(n, int32 if found.within(_INT32) else int64)] = found
        return self.cast(x, int64)

    def cast(self, x: Node, dtype: DType) -> Node:
        if x.dtype.inexact:
            return nodes.cast(x, dtype)
        found = self[x]
        if x.dtype is int64 and x.op == "cast" and x.args[0].dtype is int32:
            x = x.args[0]
        made = nodes.cast(x, dtype)
        if dtype.kind in ("int", "uint") and found.within(Range.of(dtype)):
            self._known[made] = found
        return made

    def apply(self, op: str, dtype: DType, *args: Node) -> Node:
        if op == "cast":
            return self.cast(args[0], dtype)
        if op not in _NARROWED or args[-1].dtype.kind != "int":
            return nodes.apply(op, dtype, *args)
        test, args = args[: op == "where"], args[op == "where" :]
        ranges = [self[x] for x in args]
        if op in ("floor_divide", "remainder") and (made := self._divided(op, *args)):
            return self.cast(made, dtype)
        found = self._range(op, *ranges) if dtype.kind == "int" else None
        found = found if found and found.within(Range.of(dtype)) else Range.of(dtype)
        own = dtype
        if args[0].dtype is int64 and all(each.within(_INT32) for each in (found, *ranges)):
            args, own = tuple(self.cast(x, int32) for x in args), int32 if dtype is int64 else dtype
        if (made := nodes.apply(op, own, *test, *args)) not in args:
            self._known.setdefault(made, found)
        return self.cast(made, dtype)

    def _affine(self, slopes: Sequence[int], origin: int) -> Range:
        reaches = [slope * (n - 1) for slope, n in zip(slopes, self._lengths)]
        low, high = (origin + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        return Range(low, high, (*slopes,) or (0,) * len(self._lengths), origin)

    def _scaled(self, a: Range, factor: int) -> Range:
        if a.slopes is None:
            return Range(min(a.low * factor, a.high * factor), max(a.low * factor, a.high * factor))
        return self._affine([slope * factor for slope in a.slopes], a.origin * factor)

    def difference(self, a: Range, b: Range) -> Range:
        if a.slopes is None or b.slopes is None:
            return Range(a.low - b.high, a.high - b.low)
        return self._affine([x - y for x, y in zip(a.slopes, b.slopes)], a.origin - b.origin)

    def _range(self, op: str, a: Range, b: Range = _INT32) -> Range | None:
        match op:
            case "add" | "sub":
                return self.difference(a, b if op == "sub" else self._scaled(b, -1))
            case "neg":
                return self._scaled(a, -1)
            case "mul" if a.is_known or b.is_known:
                return self._scaled(b, a.low) if a.is_known else self._scaled(a, b.low)
            case "mul":
                corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
                return Range(min(corners), max(corners))
            case "abs":
                return Range(max(a.low, -a.high, 0), max(a.high, -a.low))
            case "minimum" | "maximum":
                end = min if op == "minimum" else max
                return Range(end(a.low, b.low), end(a.high, b.high))
            case "where":
                return Range(min(a.low, b.low), max(a.high, b.high))
            case "floor_divide":
                return Range(-(most := max(a.high, -a.low, 1)), most)
            case "remainder":
                return Range(min(b.low + 1, 0), max(b.high - 1, 0))
            case "bit_and" if max(a.low, b.low) >= 0:
                return Range(0, min(x.high for x in (a, b) if x.low >= 0))
        return None

    def _divided(self, op: str, x: Node, y: Node) -> Node | None:
        """For 0 <= n < 2^31, n // d = n * ceil(2^s / d) >> s, where s = 31 + ceil(log2(d))."""
        a, d = self[x], self[y].low
        if not (self[y].is_known and 0 < d <= _INT32.high):
            return None
        lift = max(-(a.low // d), 0)  # times d, it makes n positive
        if not (a.within(_INT32) and a.high + lift * d <= _INT32.high):
            return None
        x, y, shift = self.cast(x, int64), self.cast(y, int64), 31 + (d - 1).bit_length()
        n = self.apply("add", int64, x, self.number(lift * d)) if lift else x
        factors = self.cast(n, uint32), self._operand(-(-(1 << shift) // d), uint32)
        product = nodes.apply("mul", uint64, *(nodes.cast(each, uint64) for each in factors))
        high = nodes.apply("rshift", uint64, product, self._operand(shift, uint64))
        lifted = self.bounded(nodes.cast(high, int32), a.low // d + lift, a.high // d + lift)
        lifted = self.cast(lifted, int64)
        if op == "remainder":
            rest = self.apply("sub", int64, n, self.apply("mul", int64, lifted, y))
            return self.bounded(rest, 0, d - 1)
        return self.apply("sub", int64, lifted, self.number(lift)) if lift else lifted
