"""A quantised weight: its packed tensors, and the ops that read them."""

import math
import operator
import sys
from collections.abc import Callable, MutableMapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from baracuda_core import catalog
from baracuda_core import ops as core_ops
from baracuda_core.api import act_order
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.transfer import asarray
from baracuda_core.base import foreign
from baracuda_core.base.errors import ArgumentTypeError, OutOfRangeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec, as_device
from baracuda_core.families.quant.fp4 import FORMATS as FP4_FORMATS
from baracuda_core.families.quant.weight import op_name
from baracuda_core.planning.inference import infer

_FAMILIES = {"AWQ": "awq", "GPTQ": "gptq", "NF4": "nf4", "FP8": "fp8"}
_CONVERTERS = {
    "baracuda_torch": "torch.from_dlpack",
    "baracuda_jax": "jax.numpy.from_dlpack",
    "baracuda_cupy": "cupy.from_dlpack",
}


class QuantTensor:
    """Packed `data` in a `format`: "AWQ", "GPTQ", "NF4", "FP8", "MXFP4", "NVFP4" or one of GGUF's,
    such as "Q4_K". With no `scales`, "MXFP4" and "NVFP4" are GGUF's blocks.

    `parts` are the other arguments of that format's ops, by name. `shape` is the dense weight's,
    (outputs, inputs) for a matrix; only NF4 needs to be told it. The tensors may be any
    framework's, and `ops` is then that framework's adapter.
    """

    # With an `_order`, `_data` is GPTQ's with its inputs sorted by group. Only codes that no caller
    # can write to are sorted, and they are put back before one can: so they are never stale.
    __slots__ = ("_captured", "_data", "_family", "_order", "_parts", "_statics", "format", "shape")

    def __init__(
        self, data: Any, format: str, shape: Sequence[int] | None = None, **parts: Any
    ) -> None:
        if not isinstance(format, str):
            raise ArgumentTypeError(f"QuantTensor: 'format' is {format!r}; it must be a name")
        self._data, self.format = data, format
        self._order: Any = None
        self._parts = {name: part for name, part in parts.items() if part is not None}
        is_fp4 = format in FP4_FORMATS.values() and bool(self._parts)
        self._family = "fp4" if is_fp4 else _FAMILIES.get(format, "gguf")
        self._statics: dict[str, Any] = {"format": format} if self._family == "gguf" else {}
        if format == "NF4":
            require(shape is not None, "QuantTensor: NF4 needs a 'shape'")
            self._statics["shape"] = tuple(shape) if isinstance(shape, Sequence) else shape
        if isinstance(self._parts.get("block"), list):  # JAX hashes what is no tensor
            self._parts["block"] = tuple(self._parts["block"])
        op = catalog.find(op_name(self._family, "dequantize"))
        try:
            values = op.arguments(data, **self._statics, **self._parts)
        except TypeError as error:
            raise ArgumentTypeError(f"QuantTensor: for {format}, {error}") from None
        self.shape: Shape = infer(op, values, _spec).results[0].shape
        require(
            shape is None or tuple(shape) == self.shape,
            f"QuantTensor: 'shape' is {shape}, but this {format} data holds {self.shape}",
        )
        if is_fp4 and FP4_FORMATS[dtype := _spec(parts["scales"]).dtype] != format:
            raise ArgumentTypeError(
                f"QuantTensor: 'scales' is {dtype}, as in {FP4_FORMATS[dtype]} and not in {format}"
            )

    def __repr__(self) -> str:
        return f"QuantTensor({self.format}[{','.join(map(str, self.shape))}] on {self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A call of the constructor, and the order that its inputs were sorted into, if any."""
        arguments = self._data, self.format, self.shape
        return partial(QuantTensor, **self._parts), arguments, {"order": self._order}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._order = state["order"]

    @property
    def data(self) -> Any:
        return self._unsort()

    @data.setter
    def data(self, data: Any) -> None:
        self._data, self._order = data, None

    @property
    def parts(self) -> MutableMapping[str, Any]:
        if self._order is None:
            return self._parts
        return act_order.WatchedParts(self._parts, self._unsort)

    @parts.setter
    def parts(self, parts: dict[str, Any]) -> None:
        self._unsort()
        self._parts = parts

    @property
    def device(self) -> str:
        return as_device(getattr(self._data, "device", "cpu"))

    @property
    def nbytes(self) -> int:
        """Of the packed data and the parts."""
        return sum(_spec(t).nbytes for t in (self._data, *self._parts.values()) if _is_tensor(t))

    def map(self, function: Callable[[Any], Any]) -> "QuantTensor":
        """With `function` applied to each tensor, as in `weight.map(torch.from_dlpack)`."""
        made = self._mapped(function)
        # `function` may keep its results and write to them, unless they are JAX's.
        if getattr(getattr(made._data, "device", None), "platform", None) == "gpu":
            made._repack(self)
        return made

    def to(self, device: Any) -> "QuantTensor":
        """Still packed. PyTorch's tensors stay PyTorch's; any others become bc.Tensors."""
        name = as_device(device)
        if name == "cpu" and self._order is not None:
            return QuantTensor(self._unsorted(_ops_of(self._data)), "GPTQ", **self._parts).to(name)
        made = self._mapped(lambda t: t.to(name) if hasattr(t, "cuda") else asarray(t, device=name))
        if self._order is not None and made._data is self._data:
            return self  # a twin would not see these codes being put back and edited
        if name != "cpu":
            made._repack(self)
        return made

    def select(self, index: int, *, ops: Any = core_ops) -> "QuantTensor":
        """One matrix of a stack (experts, outputs, inputs), still packed."""
        require(
            len(self.shape) == 3 and self.format != "NF4",
            f"QuantTensor: {self.format} of shape {self.shape} is no stack of matrices",
        )
        if not -self.shape[0] <= index < self.shape[0]:
            raise OutOfRangeError(f"QuantTensor: 'index' is {index}, of {self.shape[0]} matrices")
        self._check(ops)
        parts = dict(self._parts)
        if "scales" in parts:
            parts["scales"] = _select(ops, parts["scales"], 0, index)
        return QuantTensor(_select(ops, self._data, 0, index), self.format, **parts)

    def dequantize(self, dtype: Any = "float32", *, ops: Any = core_ops) -> Any:
        op = self._op(ops, "dequantize")
        return op(self._unsorted(ops), dtype=dtype, **self._statics, **self._parts)

    def matmul(self, x: Any, *, ops: Any = core_ops) -> Any:
        """x @ self.dequantize().mT, from the packed data. It has a gradient for x."""
        if len(self.shape) == 3:
            return self._stacked_matmul(x, ops)
        op, parts = self._op(ops, "matmul"), self._parts
        # An x of another length is left for the op to refuse.
        if self._order is not None and tuple(getattr(x, "shape", ()))[-1:] == self.shape[1:]:
            x, parts = ops.index_select(x, -1, self._order), parts | {"g_idx": None}
        return op(x, self._data, **self._statics, **parts)

    def _stacked_matmul(self, x: Any, ops: Any) -> Any:
        count, shape = self.shape[0], tuple(x.shape)
        require(
            len(shape) < 3 or shape[-3] in (1, count),
            f"QuantTensor: 'x' has shape {shape}, which does not broadcast with {count} matrices",
        )
        products = []
        for i in range(count):
            rows = x if len(shape) < 3 else _select(ops, x, -3, i % shape[-3])
            products.append(self.select(i, ops=ops).matmul(rows, ops=ops))
        return ops.stack(products, max(len(shape) - 3, 0))

    def _mapped(self, function: Callable[[Any], Any]) -> "QuantTensor":
        parts = {k: function(v) if _is_tensor(v) else v for k, v in self._parts.items()}
        made = QuantTensor(function(self._data), self.format, self.shape, **parts)
        made._order = None if self._order is None else function(self._order)
        return made

    def _repack(self, source: "QuantTensor") -> None:
        """For a weight on a GPU. If `source` is on the host, nothing else has these codes."""
        if self._order is not None or "g_idx" not in self._parts or not _on_host(source._data):
            return
        group_of, groups = asarray(source._parts["g_idx"]).numpy(), self._parts["scales"].shape[0]
        if not act_order.gains_by_sorting(group_of, groups):
            return
        if act_order.in_order(group_of, groups):
            del self._parts["g_idx"]
            return
        ops = _ops_of(self._data)
        order = ops.argsort(self._parts["g_idx"], stable=True)
        self._data, self._order = ops.gptq_permute(self._data, order), order

    def _unsorted(self, ops: Any) -> Any:
        if self._order is None:
            return self._data
        return ops.gptq_permute(self._data, ops.argsort(self._order))

    def _unsort(self) -> Any:
        """The codes as their format has them, which from now on a caller may edit."""
        if self._order is None:
            return self._data
        data = self._unsorted(_ops_of(self._data))
        data = data.numpy() if isinstance(self._data, np.ndarray) else data
        # A tracer has another type, and must not outlive its trace.
        if type(data) is type(self._data) and not foreign.library_of(type(data)).immutable:
            self._captured = self._data, self._order  # a CUDA graph may have their addresses
            self._data, self._order = data, None
        return data

    def _check(self, ops: Any) -> None:
        if type(self._data) is Tensor and getattr(ops, "__name__", None) in _CONVERTERS:
            raise ArgumentTypeError(
                f"QuantTensor: it holds bc.Tensors, which {ops.__name__} does not take; "
                f"convert it once with .map({_CONVERTERS[ops.__name__]})"
            )

    def _unpacked(self) -> list[Any]:
        """For an op's parameter of the type Weight: see families/quant/weight.py."""
        words = [self._family]
        tensors = [self._data if self._order is None else self._unsorted(_ops_of(self._data))]
        for name, part in (self._statics | self._parts).items():
            if not isinstance(part, (int, float, str, tuple, list, np.generic)):
                words.append(name)
                tensors.append(part)
            else:
                values = part if isinstance(part, tuple | list) else [part]
                words.append(f"{name}={','.join([_text(value) for value in values])}")
        return [" ".join(words), *tensors]

    def _op(self, ops: Any, action: str) -> Any:
        self._check(ops)
        return getattr(ops, op_name(self._family, action))

    def tree_flatten(self) -> tuple[Any, Any]:
        """JAX's protocol, by which a QuantTensor is an argument of `jit`."""
        tensors = {name: part for name, part in self._parts.items() if _is_tensor(part)}
        others = tuple(item for item in self._parts.items() if item[0] not in tensors)
        if self._order is not None:
            tensors["order"] = self._order
        fixed = self.format, self._family, self.shape, tuple(self._statics.items()), others
        return (self._data, tensors), fixed

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Any) -> "QuantTensor":
        """With no checks, since JAX also fills trees with what is not a tensor."""
        made = cls.__new__(cls)
        made.format, made._family, made.shape, statics, others = fixed
        made._data, made._parts, made._statics = leaves[0], leaves[1] | dict(others), dict(statics)
        made._order = made._parts.pop("order", None)
        return made


QuantTensor.__module__ = "baracuda_core"  # as pickles name it


def _is_tensor(part: Any) -> bool:
    return hasattr(part, "shape") and hasattr(part, "dtype")


def _text(value: Any) -> str:
    """In the forms that make torch.compile fix a symbolic number at its value."""
    value = math.ldexp(value, 0) if isinstance(value, float) else value
    return f"{operator.index(value) if isinstance(value, int) else value}"


def _spec(tensor: Any) -> Spec:
    if not _is_tensor(tensor):
        raise ArgumentTypeError(f"a {type(tensor).__name__} is not a tensor")
    return Spec(tensor.shape, tensor.dtype)


def _select(ops: Any, tensor: Any, dim: int, index: int) -> Any:
    return ops.squeeze(ops.narrow(tensor, dim, index, 1), dim)


def _on_host(tensor: Any) -> bool:
    """JAX's tracers have no device, and its sharded arrays have several."""
    device = getattr(tensor, "device", None)
    return str(getattr(device, "platform", device)) == "cpu"


def _ops_of(tensor: Any) -> Any:
    """Those whose results are of its framework, which whoever has such a tensor has imported."""
    for library, kind in ("torch", "Tensor"), ("jax", "Array"), ("cupy", "ndarray"):
        if isinstance(tensor, getattr(sys.modules.get(library), kind, ())):
            name = f"baracuda_{library}"
            return sys.modules.get(name) or import_module(name)
    return core_ops
