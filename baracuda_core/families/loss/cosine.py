"""The rows of cosine_similarity and cosine_embedding_loss."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.loss.reduction import losses, reduction_of
from baracuda_core.families.map.traits import Rows


def similarity(x1: Spec, x2: Spec, dim: int, eps: float) -> Rows:
    checks.at_least(0, eps=eps)
    shape = geometry.broadcast_shapes(x1=x1.shape, x2=x2.shape)
    return Rows([dim], reduced=geometry.replaced(shape, geometry.axis(dim, len(shape))))


def embedding(input1: Spec, input2: Spec, target: Spec, arguments: dict[str, Any]) -> Rows:
    if target.ndim > 1 or {input1.ndim, input2.ndim} != {target.ndim + 1}:
        raise ArgumentValueError(
            f"'input1' {input1.shape} and 'input2' {input2.shape} must be (N, D) with a 'target' "
            f"of (N,), or (D,) with one of (); it is {target.shape}"
        )
    require(input1.shape[-1] == input2.shape[-1], "'input2' needs as many features as 'input1'")
    pairs = geometry.broadcast_shapes(
        input1=input1.shape[:-1], input2=input2.shape[:-1], target=target.shape
    )
    return losses(reduction_of(arguments), pairs, [-1], shapes={"target": (*target.shape, 1)})
