"""A frozen weight with its adapter: what the ops are made of, and its plain definition."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops
from baracuda_core.families import checks
from baracuda_core.families.quant.weight import Weight
from baracuda_core.families.random.keys import check_key

_RANK_MULTIPLE = 8  # so that each adapter's columns start on 16 bytes
_KEY_STEP = 0x1E3779B9  # adapter n draws its mask from the call's key, with n steps xor each word


class Projection(NamedTuple):
    """x @ weight.T + scale * (dropout(x) @ a.T) @ b.T. Without an adapter, a and b are None."""

    weight: Weight
    a: Any
    b: Any
    scale: float
    dropout: float
    key: Any
    number: int  # among the op's

    @property
    def width(self) -> int:
        """The rank, padded."""
        return ceil_div(self.a.shape[0], _RANK_MULTIPLE) * _RANK_MULTIPLE if self.a else 0

    def check(self, inputs: int, a: str, b: str) -> int:
        """Gives its outputs. `a` and `b` are the names of those."""
        outputs, found = self.weight.shape
        require(found == inputs, f"'{self.weight.name}' has {found} inputs; it must have {inputs}")
        checks.kind("float", **{a: self.a, b: self.b})
        checks.shape(("rank", inputs), **{a: self.a})
        checks.shape((outputs, self.a and self.a.shape[0]), **{b: self.b})
        checks.within(0, 1, dropout=self.dropout)
        check_key(self.key)
        return outputs

    def dropped(self, ops: Ops, x: Any, out: Any = None) -> Any:
        if not self.key:
            return x
        key = ops.bitwise_xor(self.key, self.number * _KEY_STEP) if self.number else self.key
        return ops.dropout(x, self.dropout, generator=key, out=out)

    def plain(self, ops: Ops, x: Any) -> Any:
        y = ops.linear(x, self.weight.dense(ops, x.dtype))
        if not self.a:
            return y
        latent = ops.linear(self.dropped(ops, x), self.a.to(x.dtype))
        return y + ops.linear(latent * self.scale, self.b.to(x.dtype))


def named(arguments: Mapping[str, Any], *names: str) -> list[Projection]:
    """From the arguments `NAME_weight` and `NAME_lora`."""
    scale, found = arguments["scale"], []
    if len(scale) not in (1, len(names)):
        raise checks.bad_value("scale", scale, f"be one number, or one each for {', '.join(names)}")
    for number, name in enumerate(names):
        weight, pair = (
            Weight(f"{name}_weight", arguments[f"{name}_weight"]),
            arguments[f"{name}_lora"],
        )
        require(pair is None or len(pair) == 2, f"'{name}_lora' must be a pair (a, b), or None")
        a, b = pair or (None, None)
        drawn = arguments["dropout"], arguments["generator"]
        found.append(Projection(weight, a, b, scale[number % len(scale)], *drawn, number))
    return found


def check_named(projection: Projection, inputs: int) -> int:
    pair = projection.weight.name.replace("weight", "lora")
    return projection.check(inputs, f"{pair}[0]", f"{pair}[1]")


def latent_spec(x: Spec, projections: Sequence[Projection]) -> Spec:
    """Of scale * dropout(x) @ a.T, for all of the adapters side by side."""
    return Spec((*x.shape[:-1], sum(each.width for each in projections)), x.dtype)


def plain_dtype(x: Spec, projections: Sequence[Projection]) -> DType:
    """The gradient of a quantised weight's scales is a long sum of terms that cancel."""
    return x.dtype.wide if any(each.weight.is_packed for each in projections) else x.dtype
