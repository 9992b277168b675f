"""The tape under a whole fused function, whose later calls may read what earlier ones wrote."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core.api.front import Front, Values
from baracuda_core.api.pullback import TapedFront, untaped
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.gradients import missing_in_written


class FunctionTape(TapedFront):
    loses_gradient = False
    views: Sequence[Value] = ()

    def _is_live(self, tensor: Any) -> bool:
        return isinstance(tensor, Value) and id(tensor.data) in self.tape.live

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        """Only a cast has an `out`."""
        flat, made = flatten_arguments(op, values), super().results(op, values, prefer, saved)
        if op.entry.view:
            self.views = [*self.views, *leaves(made)]
        if missing_in_written(op, flat, lambda i: self._is_live(flat.tensors[i])):
            self.loses_gradient = True
        if out is not None:
            self._write(op, made[0], out)
        return made

    def _write(self, cast: Op, source: Value, target: Any) -> None:
        self.front.results(cast, [untaped(source), source.dtype], None, False, untaped(target))
        if isinstance(target, Value) and not any(target is view for view in self.views):
            # The target's memory now holds the source, and has its history.
            source.data.data, target.data = untaped(target), source.data
        elif self._is_live(source) or self._is_live(target):
            self.loses_gradient = True

    def pullback(self, name: str, results: Sequence[Value]) -> Callable[..., tuple[Any, ...]]:
        def refuse(*_: Any) -> tuple[Any, ...]:
            raise UnsupportedError(
                f"{name}: a value that needs a gradient was written in place, where the tape "
                "cannot follow it; return it, or detach() it"
            )

        return refuse if self.loses_gradient else super().pullback(name, results)


class RehearsalTape(FunctionTape):
    """It copies nothing, and a closed-over tensor that `moves` is a source too."""

    def __init__(
        self, front: Front, prefer: Preference | None, moves: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(front, prefer, lambda x: x)
        self.moves = moves
        self.watched: dict[int, Value] = {}

    def taped(self, tensor: Any, source: bool = False) -> Value:
        if not (self.moves and self.moves(tensor)):
            return super().taped(tensor, source)
        if id(tensor) not in self.watched:
            self.watched[id(tensor)] = super().taped(tensor, True)
        return self.watched[id(tensor)]

    def zeros(self, like: Spec) -> None:
        """No framework launches anything for that."""
