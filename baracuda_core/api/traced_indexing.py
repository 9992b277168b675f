"""Indexing in a fused function, where views are ops and an assignment makes a new value."""

from typing import Any

from baracuda_core.api.indexing import WHOLE, Basic, Indexer, is_int
from baracuda_core.api.users_line import users_line
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.catalog.signature import is_symbolic


class TracedIndexer(Indexer):
    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.x.apply(name, *args, **kwargs)

    def error(self, kind: type[Exception], message: str) -> Exception:
        return kind(f"{users_line()}: {message}")

    def tensor(self, data: Any, dtype: Any = None) -> Any:
        if isinstance(data, list | tuple | range):
            raise self.error(ArgumentTypeError, "a fused function takes a tensor here, not a list")
        if isinstance(data, int | float | complex):
            return self.call("full", (), data, device=self.x.device)
        return self.x.trace.traced(data)

    def from_uint8(self, item: Any) -> Any:
        """A scalar function reads one element, which no mask can choose."""
        return item if item.trace.functions.is_scalar(item) else super().from_uint8(item)

    def view(self) -> Any:
        x, d = self.x, 0
        for item in self.basic:
            x, d = self._step(x, d, item), d + (not is_int(item))
        return x

    def gathered(self, x: Any) -> Any:
        functions = x.trace.functions
        if not any(map(functions.is_scalar, (x, *self.arrays))):
            return super().gathered(x)
        for indices in self.arrays:
            x = functions.element(x, self.first, indices)
        return x

    def set(self, value: Any) -> None:
        if not self.x.trace.in_place:
            raise self.error(ArgumentTypeError, "these arrays cannot change; use where or cat")
        # The views that are taken here die with the assignment, so they must not mark it as shared.
        self.target, self.x = self.x, type(self.x)(self.x.trace, self.x.value, False)
        super().set(value)

    def store(self, view: Any, value: Any) -> None:
        whole = self._scattered(self.x, 0, self.basic, value.to(self.x.value.dtype))
        self.call("astype", whole, whole.value.dtype, out=self.target)

    def update(self, view: Any, name: str, *args: Any) -> None:
        made = self.call(name, self._moved(view, 0), *args)
        self.store(view, self.call("movedim", made, [*range(len(self.axes))], self.axes))

    def _step(self, x: Any, d: int, item: Any) -> Any:
        if item is None:
            return self.call("unsqueeze", x, d)
        if is_int(item):
            functions = x.trace.functions
            is_scalar = functions.is_scalar(x)
            return functions.element(x, d, item) if is_scalar else self.call("select", x, d, item)
        if _is_whole(item):
            return x
        start, stop, step = _bounds(item)
        if step < 0:
            return self._step(self.call("flip", x, (d,)), d, _mirrored(item))
        return self.call("slice", x, d, start, stop, step)

    def _scattered(self, x: Any, d: int, basic: Basic, value: Any) -> Any:
        """`x`, with `value` in the place of what `basic` selects from the axis `d` on."""
        if not basic:
            return value
        item, *rest = basic
        if type(item) is slice and _bounds(item)[2] < 0:
            flipped = self._scattered(
                self.call("flip", x, (d,)), d, [_mirrored(item), *rest], value
            )
            return self.call("flip", flipped, (d,))
        part = self._scattered(self._step(x, d, item), d + (not is_int(item)), rest, value)
        if item is None:
            return self.call("squeeze", part, d)
        if is_int(item):
            return self.call("select_scatter", x, part, d, item)
        return part if _is_whole(item) else self.call("slice_scatter", x, part, d, *_bounds(item))


def _is_whole(item: slice) -> bool:
    return item is WHOLE or (item.start is None and item.stop is None and item.step is None)


def _bounds(item: slice) -> list[Any]:
    given = item.start, item.stop, 1 if item.step is None else item.step
    return [n if n is None or is_symbolic(n) else int(n) for n in given]


def _mirrored(item: slice) -> slice:
    """What selects the same elements of the flipped axis."""
    *ends, step = _bounds(item)
    start, stop = (None if n is None else -1 - n for n in ends)
    return slice(start, stop, -step)
