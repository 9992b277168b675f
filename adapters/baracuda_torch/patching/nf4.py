"""The weight of a bitsandbytes 4-bit layer, as our NF4 ops take it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class NF4(NamedTuple):
    """The arguments of `nf4_matmul` after x. It is read at each call, since moving a layer or
    merging an adapter replaces its tensors; a QuantTensor would check them each time."""

    packed: Tensor
    absmax: Tensor
    shape: tuple[int, int]
    blocksize: int
    nested_absmax: Tensor | None = None
    nested_quant_map: Tensor | None = None
    nested_offset: Tensor | float = 0.0
    nested_blocksize: int = 256

    def _unpacked(self) -> list[Any]:
        """For a parameter of the type Weight: see families/quant/weight.py."""
        words = f"nf4 absmax shape={self.shape[0]},{self.shape[1]} blocksize={self.blocksize}"
        if self.nested_absmax is None:
            return [words, self.packed, self.absmax]
        nested = "nested_absmax nested_quant_map nested_offset nested_blocksize"
        return [f"{words} {nested}={self.nested_blocksize}", *self[:2], *self[4:7]]


def weight_of(layer: Any) -> NF4 | None:
    """None for FP4, before the layer is quantised, and after it is repacked for a CPU's kernel."""
    weight, shape = layer.weight, (layer.out_features, layer.in_features)
    state = getattr(weight, "quant_state", None)
    if state is None or state.quant_type != "nf4" or state.shape != shape:
        return None
    if getattr(state, "packing_format_for_cpu", False):
        return None
    packed = weight.data  # whose attributes, unlike the parameter's, run no Python
    packed = packed if packed.dtype == torch.uint8 else packed.view(torch.uint8)
    if not state.nested:
        return NF4(packed, state.absmax, shape, state.blocksize)
    nested = state.state2.absmax, state.state2.code, state.offset, state.state2.blocksize
    return NF4(packed, state.absmax, shape, state.blocksize, *nested)
