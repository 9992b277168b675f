"""What a formula op's traits make of one call. docs/adding-an-op.md lists them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.signature import constant
from baracuda_core.ir.parse import Statics

if TYPE_CHECKING:
    from baracuda_core.catalog.op import Op

Arguments = Mapping[str, Any]
_LARGEST = {
    dtypes.float16: (2 - 2.0**-10) * 2.0**15,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: (2 - 2.0**-52) * 2.0**1023,
}


def _holds(condition: str, scope: Arguments) -> bool:
    return bool(eval(condition, {"__builtins__": {}}, scope))


def _result_rules(op: "Op") -> list[str]:
    rules = op.traits.get("result", [])
    return [rules] if isinstance(rules, str) else list(rules)


def common_dtype(op: "Op", arguments: Arguments) -> DType:
    values = (arguments[name] for name in op.traits.get("promotes", op.operands))
    common = dtypes.result_type(
        value if value is None or isinstance(value, Spec) else constant(value) for value in values
    )
    rules = _result_rules(op)
    if "float" in rules and not common.inexact:
        exact = _holds(op.traits.get("keeps_integers_if", "False"), arguments)
        return common if exact else dtypes.float32
    return dtypes.int64 if "number" in rules and common == "bool" else common


def result_dtype(op: "Op", common: DType) -> DType:
    by_rule = {"bool": dtypes.bool_, "real": common.real, "complex": common.complex}
    return next((by_rule[rule] for rule in _result_rules(op) if rule in by_rule), common)


def check(op: "Op", arguments: Arguments, common: DType) -> None:
    scope = {**arguments, "kind": common.kind}
    for trait, error in (("checks", ArgumentValueError), ("type_checks", ArgumentTypeError)):
        for condition, message in op.traits.get(trait, {}).items():
            if not _holds(condition, scope):
                raise error(message.format_map(scope))


def kernel_arguments(op: "Op", arguments: Arguments) -> dict[str, Any]:
    """A static float is among them, so that a new value takes a new plan but no new kernel."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and (name in op.dynamic or type(value) is float)
    }


def dtype_statics(common: DType) -> Statics:
    largest = _LARGEST.get(common)
    return ("promoted", common.name), ("narrow", common.wide is not common), ("largest", largest)


def statics(op: "Op", arguments: Arguments, common: DType) -> Statics:
    passed = kernel_arguments(op, arguments)
    numbers = tuple(name for name, value in passed.items() if not isinstance(value, Spec))
    compiled = ((name, value) for name, value in arguments.items() if name not in passed)
    return *dtype_statics(common), ("numbers", numbers), *compiled


def preamble(op: "Op", arguments: Arguments, common: DType) -> str:
    """What goes before a formula: PyTorch compares in the promoted dtype, however narrow."""
    if not op.traits.get("rounds_operands") or common.wide is common:
        return ""
    return "".join(
        f"{name} = cast(promoted({name}))\n"
        for name, value in kernel_arguments(op, arguments).items()
        if not (isinstance(value, Spec) and value.dtype is common)
    )
