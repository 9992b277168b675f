"""What a parallel op asks of a framework. Every rank makes the same calls, in the same order."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.value import Value

Values = Sequence[Value]
Step = Callable[..., Values]


class Collectives:
    """A group of one rank. Each framework overrides every method.

    `shared`, `summed` and `gathered` are differentiable. What they take or give as one value for
    all ranks has its whole gradient on each rank.
    """

    size = 1

    def shared(self, x: Value) -> Value:
        """x, which all ranks hold, for work that differs among them: its gradient is summed."""
        return x

    def summed(self, x: Value) -> Value:
        """The sum over the ranks."""
        return x

    def gathered(self, x: Value) -> Value:
        """The ranks' values side by side, along the last axis."""
        return x

    def send(self, values: Values, destinations: Sequence[int]) -> Callable[[], Values]:
        """Starts to send rank r's values to rank `destinations[r]`, a permutation. Work that is
        issued before the returned function is called, to receive, overlaps the transfer."""
        return lambda: values

    def branch(
        self, ranks: Collection[int], there: Step, elsewhere: Step, *values: Value
    ) -> Values:
        """Both must give the same shapes, and neither may communicate: JAX traces one program for
        all ranks."""
        return (there if 0 in ranks else elsewhere)(*values)

    def with_gradient(self, forward: Step, backward: Step, *inputs: Value) -> Value:
        """forward(*inputs) gives the result, then what to keep; backward(grad, *kept) gives a
        gradient for each input. On one rank, the gradients of forward's own ops serve."""
        return forward(*inputs)[0]


def collectives_of(group: Any) -> Collectives:
    """An adapter has replaced its framework's group by now."""
    if not isinstance(group, Collectives | None):
        raise ArgumentTypeError(
            "'group' needs baracuda_torch or baracuda_jax; here it must be None"
        )
    return group or Collectives()
