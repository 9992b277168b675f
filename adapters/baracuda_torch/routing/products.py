"""aten's matrix products whose signatures are not ours."""

from string import ascii_letters
from typing import Any

from baracuda_core.base.dtypes import DType, int32
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    dense,
    translates,
)

# By the numbers of torch.nn.functional.ScalingType.
_RECIPES = {0: "TensorWise", 1: "RowWise", 4: "BlockWise1x128", 5: "BlockWise128x128"}


@translates("_trilinear")
def _trilinear(ops: Ops, sumdim: list[int], unroll_dim: int, **given: Any) -> Any:
    """Operand k lacks the axes `expand<k>` of the product."""
    operands = [given[f"i{k}"] for k in "123"]
    axes = range(operands[0].ndim + len(given["expand1"]))
    lacking = *(given[f"expand{k}"] for k in "123"), sumdim
    labels = [
        [d for d in axes if d not in absent and d - len(axes) not in absent] for absent in lacking
    ]
    letters = ["".join(ascii_letters[d] for d in own) for own in labels]
    return dense(ops.einsum(f"{','.join(letters[:3])}->{letters[3]}", operands))


@translates("_addmm_activation")
def _addmm_activation(ops: Ops, self: Value, use_gelu: bool, **given: Any) -> Any:
    """A GPU's GELU is cuBLASLt's, which is the approximate one."""
    y = ops.addmm(self, **given)
    if not use_gelu:
        return ops.relu(y)
    return ops.gelu(y, approximate="none" if y.device == "cpu" else "tanh")


@translates("_int_mm")
def _int_mm(ops: Ops, self: Value, mat2: Value) -> Any:
    return ops.int8_gemm(self, mat2, out_dtype=int32)


@translates("_grouped_mm")
def _grouped_mm(ops: Ops, self: Value, mat2: Value, bias: Value | None, **options: Any) -> Any:
    decline_if(bias)
    return ops.grouped_mm(self, mat2, **options)


@translates("_scaled_mm")
def _scaled_mm(
    ops: Ops,
    self: Value,
    mat2: Value,
    scale_a: Value,
    scale_b: Value,
    scale_result: Value | None,
    out_dtype: DType | None,
    **options: Any,
) -> Any:
    decline_if(scale_result)
    recipe = "TensorWise" if scale_a.size == scale_b.size == 1 else "RowWise"
    scales = scale_a, recipe, scale_b, recipe
    return ops.scaled_mm(self, mat2, *scales, output_dtype=out_dtype, **options)


@translates("_scaled_mm_v2")
def _scaled_mm_v2(ops: Ops, self: Value, mat2: Value, out_dtype: DType | None, **given: Any) -> Any:
    scales: list[Any] = []
    for side in "ab":
        scale, recipe, swizzle = (given.pop(f"{x}_{side}") for x in ("scale", "recipe", "swizzle"))
        decline_if(len(scale) != 1 or len(recipe) != 1 or recipe[0] not in _RECIPES or any(swizzle))
        scales += scale[0], _RECIPES[recipe[0]]
    return ops.scaled_mm(self, mat2, *scales, output_dtype=out_dtype, **given)
