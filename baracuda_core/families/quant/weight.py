"""A parameter of the type Weight: a dense matrix, or a QuantTensor's description and tensors."""

from typing import Any

from baracuda_core import catalog
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.errors import ArgumentValueError, BaracudaError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops
from baracuda_core.catalog.signature import Leaves, constant
from baracuda_core.families import checks

_OP_NAMES = {"fp8_dequantize": "fp8_dequantize_blockwise"}


def op_name(family: str, action: str) -> str:
    name = f"{family}_{action}"
    return _OP_NAMES.get(name, name)


def _static(name: str, text: str) -> Any:
    if name == "format":
        return text
    numbers = tuple(int(x) if x.isdigit() else float(x) for x in text.split(","))
    return numbers if len(numbers) > 1 else numbers[0]


class Weight:
    """A description is the family of ops, then their arguments after the first. Those without a
    value are the other tensors, in order: "nf4 absmax shape=8,64 blocksize=64"."""

    def __init__(self, name: str, given: Any) -> None:
        self.name, self.is_packed = name, type(given) is list
        self.tensors = given[1:] if self.is_packed else [given]
        words: list[str] = given[0].split() if self.is_packed else [""]
        self.family, pairs = words[0], [word.partition("=") for word in words[1:]]
        self.parts = dict(zip((key for key, _, text in pairs if not text), self.tensors[1:]))
        self.parts |= {key: _static(key, text) for key, _, text in pairs if text}

    @property
    def spec(self) -> Spec:
        """Of the dense weight."""
        spec: Spec = self._inferred() if self.is_packed else self.tensors[0]
        return spec

    @property
    def shape(self) -> Shape:
        """It checks that the tensors make a matrix."""
        matrix = self.spec
        checks.kind("float", **{self.name: matrix})
        checks.axes("outputs, inputs", **{self.name: matrix})
        return matrix.shape

    def _inferred(self) -> Spec:
        op, same = catalog.find(op_name(self.family, "dequantize")), Leaves(lambda x: x, constant)
        try:
            values = op.arguments(self.tensors[0], **self.parts)
            named = {p.name: p.bind(value, same) for p, value in zip(op.parameters, values)}
            assert op.infer
            matrix: Spec = op.infer({**named, "op": op, "arguments": named})
        except (BaracudaError, TypeError) as error:
            raise ArgumentValueError(f"'{self.name}' is no quantised weight: {error}") from None
        return matrix

    def dense(self, ops: Ops, dtype: DType) -> Any:
        if not self.is_packed:
            return self.tensors[0].to(dtype)
        dequantize = getattr(ops, op_name(self.family, "dequantize"))
        decoded = float32 if dtype is float64 else dtype
        return dequantize(self.tensors[0], **self.parts, dtype=decoded).to(dtype)

    def packed_product(self, ops: Ops, x: Any) -> Any:
        """x @ weight.T, decoded in the product's kernel."""
        return getattr(ops, op_name(self.family, "matmul"))(x, self.tensors[0], **self.parts)
