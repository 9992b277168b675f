"""A quantised weight: its packed tensors, and the ops that read them."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core import catalog
from baracuda_core import ops as core_ops
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.transfer import asarray
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec, as_device
from baracuda_core.planning.inference import infer

_FAMILIES = {"AWQ": "awq", "GPTQ": "gptq", "NF4": "nf4"}
_CONVERTERS = {
    "baracuda_torch": "torch.from_dlpack",
    "baracuda_jax": "jax.numpy.from_dlpack",
    "baracuda_cupy": "cupy.from_dlpack",
}


class QuantTensor:
    """Packed `data` in a `format`: "AWQ", "GPTQ", "NF4" or one of GGUF's, such as "Q4_K".

    `parts` are the other arguments of that format's ops, by name. `shape` is the dense weight's,
    (outputs, inputs) for a matrix; only NF4 needs to be told it. The tensors may be any
    framework's, and `ops` is then that framework's adapter.
    """

    __slots__ = ("_family", "_statics", "data", "format", "parts", "shape")

    def __init__(
        self, data: Any, format: str, shape: Sequence[int] | None = None, **parts: Any
    ) -> None:
        if not isinstance(format, str):
            raise ArgumentTypeError(f"QuantTensor: 'format' is {format!r}; it must be a name")
        self.data, self.format, self._family = data, format, _FAMILIES.get(format, "gguf")
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self._statics: dict[str, Any] = {"format": format} if self._family == "gguf" else {}
        if format == "NF4":
            require(shape is not None, "QuantTensor: NF4 needs a 'shape'")
            self._statics["shape"] = tuple(shape) if isinstance(shape, Sequence) else shape
        op = catalog.find(f"{self._family}_dequantize")
        try:
            values = op.arguments(data, **self._statics, **self.parts)
        except TypeError as error:
            raise ArgumentTypeError(f"QuantTensor: for {format}, {error}") from None
        self.shape: Shape = infer(op, values, _spec).results[0].shape
        require(
            shape is None or tuple(shape) == self.shape,
            f"QuantTensor: 'shape' is {shape}, but this {format} data holds {self.shape}",
        )

    def __repr__(self) -> str:
        return f"QuantTensor({self.format}[{','.join(map(str, self.shape))}] on {self.device})"

    @property
    def device(self) -> str:
        return as_device(getattr(self.data, "device", "cpu"))

    @property
    def nbytes(self) -> int:
        """Of the packed data and the parts."""
        return sum(_spec(t).nbytes for t in (self.data, *self.parts.values()) if _is_tensor(t))

    def map(self, function: Callable[[Any], Any]) -> "QuantTensor":
        """With `function` applied to each tensor, as in `weight.map(torch.from_dlpack)`."""
        parts = {k: function(v) if _is_tensor(v) else v for k, v in self.parts.items()}
        return QuantTensor(function(self.data), self.format, self.shape, **parts)

    def to(self, device: Any) -> "QuantTensor":
        """Still packed. PyTorch's tensors stay PyTorch's; any others become bc.Tensors."""
        name = as_device(device)
        return self.map(lambda t: t.to(name) if hasattr(t, "cuda") else asarray(t, device=name))

    def dequantize(self, dtype: Any = "float32", *, ops: Any = core_ops) -> Any:
        op = self._op(ops, "dequantize")
        return op(self.data, dtype=dtype, **self._statics, **self.parts)

    def matmul(self, x: Any, *, ops: Any = core_ops) -> Any:
        """x @ self.dequantize().T, from the packed data. It has a gradient for x."""
        return self._op(ops, "matmul")(x, self.data, **self._statics, **self.parts)

    def _op(self, ops: Any, action: str) -> Any:
        if type(self.data) is Tensor and getattr(ops, "__name__", None) in _CONVERTERS:
            raise ArgumentTypeError(
                f"QuantTensor: it holds bc.Tensors, which {ops.__name__} does not take; "
                f"convert it once with .map({_CONVERTERS[ops.__name__]})"
            )
        name = f"{self._family}_{action}"
        return getattr(ops, name, None) or getattr(ops, f"_{name}")

    def tree_flatten(self) -> tuple[Any, Any]:
        """JAX's protocol, by which a QuantTensor is an argument of `jit`."""
        tensors = {name: part for name, part in self.parts.items() if _is_tensor(part)}
        others = tuple(item for item in self.parts.items() if item[0] not in tensors)
        fixed = self.format, self._family, self.shape, tuple(self._statics.items()), others
        return (self.data, tensors), fixed

    @classmethod
    def tree_unflatten(cls, fixed: Any, leaves: Any) -> "QuantTensor":
        """With no checks, since JAX also fills trees with what is not a tensor."""
        made = cls.__new__(cls)
        made.format, made._family, made.shape, statics, others = fixed
        made.data, made.parts, made._statics = leaves[0], leaves[1] | dict(others), dict(statics)
        return made


def _is_tensor(part: Any) -> bool:
    return hasattr(part, "shape") and hasattr(part, "dtype")


def _spec(tensor: Any) -> Spec:
    if not _is_tensor(tensor):
        raise ArgumentTypeError(f"a {type(tensor).__name__} is not a tensor")
    return Spec(tensor.shape, tensor.dtype)
