"""aten's matrix products whose signatures are not ours."""

from math import prod
from typing import Any

from baracuda_core.base.dtypes import DType, int32
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    translates,
)

# By the numbers of torch.nn.functional.ScalingType.
_RECIPES = {0: "TensorWise", 1: "RowWise", 4: "BlockWise1x128", 5: "BlockWise128x128"}


@translates("mm.dtype")
def _mm(ops: Ops, self: Value, mat2: Value, out_dtype: DType) -> Any:
    decline_if((self.ndim, mat2.ndim) != (2, 2))
    return ops.bmm(self.unsqueeze(0), mat2.unsqueeze(0), out_dtype).squeeze(0)


@translates("vdot")
def _vdot(ops: Ops, self: Value, other: Value) -> Any:
    decline_if((self.ndim, other.ndim) != (1, 1))
    return self.conj() @ other


@translates("addmv")
def _addmv(ops: Ops, self: Value, mat: Value, vec: Value, **scales: Any) -> Any:
    decline_if(self.ndim > 1 or vec.ndim != 1)
    return ops.addmm(self.unsqueeze(-1), mat, vec.unsqueeze(1), **scales).squeeze(1)


@translates("addr")
def _addr(ops: Ops, self: Value, vec1: Value, vec2: Value, **scales: Any) -> Any:
    decline_if((vec1.ndim, vec2.ndim) != (1, 1))
    return ops.addmm(self, vec1.unsqueeze(1), vec2.unsqueeze(0), **scales)


@translates("addbmm")
def _addbmm(ops: Ops, self: Value, batch1: Value, batch2: Value, **scales: Any) -> Any:
    """The batch joins the summed axis."""
    decline_if((batch1.ndim, batch2.ndim) != (3, 3) or batch1.shape[::2] != batch2.shape[:2])
    depth = prod(batch2.shape[:2])
    left = batch1.movedim(0, 1).reshape(batch1.shape[1], depth)
    return ops.addmm(self, left, batch2.reshape(depth, batch2.shape[2]), **scales)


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
