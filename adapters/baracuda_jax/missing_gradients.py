"""The tangents of results that depend on an argument with no gradient. Using one is an error."""

from collections.abc import Sequence
from typing import Any, NoReturn

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_core.base.errors import UnsupportedError

MISSING: Any = Primitive("baracuda_missing_gradient")
MISSING.multiple_results = True


def _refuse(*_: Any, message: str, types: Any) -> NoReturn:
    raise UnsupportedError(message)


def _transposed(cotangents: Sequence[Any], _: Any, *, message: str, types: Any) -> list[None]:
    if any(type(cotangent) is not ad.Zero for cotangent in cotangents):
        raise UnsupportedError(message)
    return [None]


def _mapped(operands: Sequence[Any], axes: Sequence[int], **parameters: Any) -> Any:
    made = MISSING.bind(*operands, **parameters)
    return made, [None] * len(made)


MISSING.def_impl(_refuse)
MISSING.def_abstract_eval(lambda _, *, message, types: types)
ad.deflinear2(MISSING, _transposed)
batching.primitive_batchers[MISSING] = _mapped
mlir.register_lowering(MISSING, _refuse)
