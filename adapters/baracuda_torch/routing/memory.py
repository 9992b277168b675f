"""aten's copies, fills and indexing. PyTorch allocates, so results have the strides it gives."""

from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_torch.routing.calls import copied, decline_if, filled, gradients, translates


def _options(options: dict[str, Any]) -> dict[str, Any]:
    device = options.get("device")
    decline_if(device is not None and device.type not in ("cpu", "cuda"))
    decline_if(options.get("layout") not in (None, torch.strided) or options.get("pin_memory"))
    return {name: value for name, value in options.items() if value is not None}


@translates("clone", "_to_copy")
def _copy(self: Tensor, non_blocking: bool = False, **options: Any) -> Tensor:
    return copied(torch.empty_like(self, **_options(options)), self)


@translates("copy_")
def _copy_into(self: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    decline_if(not isinstance(src, Tensor) or src.ndim > self.ndim)
    return copied(self, src)


@translates("fill_.Scalar", "fill_.Tensor", "zero_")
def _fill(self: Tensor, value: Any = 0) -> Tensor:
    return filled(self, value)


def _constant(names: tuple[str, str], constant: int | None) -> None:
    @translates(*names)
    def make(self: Tensor, size: Any = None, fill_value: Any = constant, **options: Any) -> Tensor:
        if size is None:
            return filled(torch.empty_like(self, **_options(options)), fill_value)
        return filled(self.new_empty(size, **_options(options)), fill_value)


_constant(("zeros_like", "new_zeros"), 0)
_constant(("ones_like", "new_ones"), 1)
_constant(("full_like", "new_full"), None)


@translates("scalar_tensor")
def _scalar(s: Any, **options: Any) -> Tensor:
    return filled(torch.empty((), **{"device": "cpu", **_options(options)}), s)


@translates("constant_pad_nd")
def _pad(self: Tensor, pad: list[int], value: Any) -> Any:
    return bt.pad(self, pad, value=value)


def _edge_padding(stem: str, mode: str) -> None:
    @translates(*(f"{stem}_pad{rank}d" for rank in (1, 2, 3)))
    def forward(self: Tensor, padding: list[int]) -> Any:
        return bt.pad(self, padding, mode)

    @translates(*(f"{stem}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def backward(grad_output: Tensor, self: Tensor, padding: list[int]) -> Any:
        return gradients("pad", grad_output, {"input": True}, {}, self, padding, mode)[0]


_edge_padding("reflection", "reflect")
_edge_padding("replication", "replicate")


@translates("repeat")
def _repeat(self: Tensor, repeats: list[int]) -> Any:
    decline_if(len(repeats) < self.ndim)
    return bt.tile(self, repeats)


@translates("slice_backward")
def _slice_backward(grad_output: Tensor, input_sizes: list[int], **bounds: int) -> Tensor:
    whole = filled(grad_output.new_empty(input_sizes), 0)
    copied(torch.ops.aten.slice(whole, **bounds), grad_output)
    return whole


@translates("select_backward")
def _select_backward(grad_output: Tensor, input_sizes: list[int], dim: int, index: int) -> Tensor:
    whole = filled(grad_output.new_empty(input_sizes), 0)
    copied(whole.select(dim, index), grad_output)
    return whole


@translates("index.Tensor")
def _index(self: Tensor, indices: list[Tensor | None]) -> Any:
    """Integer indices on the leading axes."""
    given = [i for i in indices if i is not None and i.dtype in (torch.int64, torch.int32)]
    decline_if(not given or len(given) != len(indices) or not self.is_contiguous())
    try:
        columns = torch.broadcast_tensors(*given)
    except RuntimeError:
        decline_if(True)
    return bt.gather_nd(self, bt.stack(columns, -1))


@translates("nonzero")
def _nonzero(self: Tensor) -> Tensor:
    """Each column is dense in aten's."""
    rows = bt.nonzero(self)
    return copied(rows.new_empty(rows.shape[::-1]).T, rows)


@translates("_index_put_impl_")
def _index_put(self: Tensor, indices: Any, values: Tensor, accumulate: bool, unsafe: bool) -> Any:
    return bt.index_put(self, indices, values, accumulate, out=self)


@translates("_foreach_norm.Scalar")
def _norms(self: list[Tensor], ord: float, dtype: torch.dtype | None) -> list[Any]:
    return [bt.linalg_vector_norm(x, ord, dtype=dtype) for x in self]
