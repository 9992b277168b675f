"""What the heads' arguments have in common: the linear layer, and how its logits are scaled."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any, NamedTuple

from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks

LINEAR = ("input", "linear_weight", "linear_bias")


class Scaling(NamedTuple):
    """The arguments of `scaled_logit`, in ir/definitions.py."""

    inner: float | None
    outer: float | None

    @staticmethod
    def of(arguments: dict[str, Any], prefix: str = "") -> "Scaling":
        """A model scales its logits and then caps them. A temperature divides the result."""
        scale, cap = arguments[f"{prefix}logit_scale"], arguments[f"{prefix}softcap"] or None
        temperature = arguments.get("temperature", 1.0)
        named = {f"{prefix}logit_scale": scale, f"{prefix}softcap": cap, "temperature": temperature}
        for name, value in named.items():
            if value is not None and not 0 < value < inf:
                raise checks.bad_value(name, value, "be positive and finite")
        if cap:
            return Scaling(scale / cap, cap / temperature)
        return Scaling(None, None if scale == temperature else scale / temperature)


def check_linear(arguments: dict[str, Any], names: tuple[str, str, str] = LINEAR) -> None:
    """An input with any leading axes, a weight of (classes, features) and a bias."""
    x, weight, _ = (arguments[name] for name in names)
    named_x, named_weight, named_bias = ({name: arguments[name]} for name in names)
    checks.min_rank(1, **named_x)
    checks.shape(("classes", x.shape[-1]), **named_weight)
    if weight.size == 0:
        raise checks.bad_shape(names[1], weight, "have at least one class and one feature")
    checks.shape(weight.shape[:1], **named_bias)
    checks.dtype(arguments["input"].dtype, **named_x, **named_weight, **named_bias)
    checks.positive(chunk_size=arguments["chunk_size"])


def gradient_specs(
    arguments: dict[str, Any], names: Iterable[str], wanted: tuple[str, ...]
) -> list[Spec | None]:
    given = (arguments[name] if name in wanted else None for name in names)
    return [x and Spec(x.shape, x.dtype) for x in given]


def has_slopes(input: Spec) -> bool:
    """Slopes are gradients for a cotangent of 1, which the forward pass finds while it has the
    logits. float16's would underflow before a loss scale could lift them."""
    return input.dtype is not dtypes.float16


def scaled_slopes(
    ops: Ops, needs: set[str], grad: Value, *slopes: Value | None
) -> dict[str, Value]:
    """The gradients of the linear layer that its `slopes` give."""
    found = {name: slope for name, slope in zip(LINEAR, slopes) if slope and name in needs}
    return {name: ops.map("g * s", s.dtype, g=grad, s=s) for name, s in found.items()}


def by_name(wanted: tuple[str, ...], made: Any) -> dict[str, Value]:
    """The results of a backward op."""
    return dict(zip(wanted, made if len(wanted) > 1 else [made]))


def loss_gradients(
    ops: Ops,
    needs: set[str],
    grad: Value,
    slopes: Sequence[Value | None],
    names: Iterable[str],
    backward: Callable[[tuple[str, ...]], Any],
) -> dict[str, Value]:
    """Those that the `slopes` give. `backward` calls the op that finds the rest of `names`."""
    found = scaled_slopes(ops, needs, grad, *slopes)
    wanted = tuple(name for name in names if name in needs and name not in found)
    return found | by_name(wanted, backward(wanted)) if wanted else found
