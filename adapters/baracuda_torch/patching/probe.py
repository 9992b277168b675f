"""Finds the ops that code would call, before there is any input to trace it with."""

import dis
import sys
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from inspect import unwrap
from operator import itemgetter
from typing import Any

from torch import Tensor, nn

from baracuda_core.api.guards import Guards, Opaque, StandIn, place_of
from baracuda_core.api.traced import op_named
from baracuda_core.base.trees import leaves
from baracuda_torch.patching import kinds
from baracuda_torch.patching.sandbox import ModuleSandbox, Policy
from baracuda_torch.traced import TorchTraced

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LAYOUT = {"shape", "size", "ndim", "dim", "numel", "dtype", "device", "is_cuda"}
_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16"}


def _unpacked(make: Callable[[], Any]) -> Iterator[Any]:
    """As many items as the caller's caller is about to unpack."""
    frame = sys._getframe(2)
    opcode, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return iter([make() for _ in range(count if dis.opname[opcode] == "UNPACK_SEQUENCE" else 4)])


class _Unknown:
    """A shape, a size or a dtype. It equals whatever it is compared with."""

    def __init__(self, truth: bool = False) -> None:
        self.truth = truth

    def _any(self, other: Any = None, *, truth: bool = False) -> Any:
        return NotImplemented if isinstance(other, Probe) else _Unknown(truth)

    def __bool__(self) -> bool:
        return self.truth

    def __index__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        return _unpacked(_Unknown)

    __call__ = __getitem__ = __neg__ = _any
    __len__ = __hash__ = __index__


class Probe:
    """A tensor of any shape, or a tuple of them. The results of code that is not probed are
    `given`, and a region cannot write to them."""

    def __init__(self, trace: "Probing", given: bool = False, like: Tensor | None = None) -> None:
        self.trace, self.given = trace, given
        if like is not None:
            self.shape, self.dtype = like.shape, like.dtype

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if not (op := op_named(name)):
            raise Opaque(f"{name} is left to PyTorch")
        is_bound = name in ("conv2d", "dropout")
        named = dict(zip(op.names, op.arguments(self, *args, **kwargs))) if is_bound else {}
        if kinds.is_identity(op, named):
            return self
        name = kinds.admit(op, named, self.trace.parts)
        if kwargs.get("inplace"):
            self._write()
        if not op.entry.view:
            self.trace.note(name)
        return Probe(self.trace, self.given and bool(op.entry.view))

    def _write(self) -> None:
        if self.given:
            raise Opaque("it changes its input in place")

    def _in_place(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._write()
        return self.apply(name, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return _Unknown()
        if name in ("T", "mT"):
            return self.apply("permute")
        if op_named(name) or name in _CASTS:
            return partial(self.apply, "astype" if name in _CASTS else name)
        if hasattr(TorchTraced, name) and name not in ("item", "tolist", "numpy"):
            return partial(self.apply, "reshape")
        if name.endswith("_"):
            return partial(self._in_place, name[:-1])
        raise Opaque(f"it reads `{name}` of an input")

    def __torch_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return getattr(self, function.__name__)(*args[1:], **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return _unpacked(partial(Probe, self.trace, self.given))

    def __bool__(self) -> bool:
        raise Opaque("it branches on an input's value")

    def __getitem__(self, index: Any) -> Any:
        gathers = any(isinstance(item, Probe) for item in leaves(index))
        return self.apply("index_select" if gathers else "narrow")

    __neg__ = partialmethod(apply, "neg")
    __hash__ = object.__hash__


for _name, _op in (_BINARY | {name: name for name in _COMPARISONS}).items():
    for _form in "", "r":
        setattr(Probe, f"__{_form}{_name}__", partialmethod(Probe.apply, _op))
        setattr(_Unknown, f"__{_form}{_name}__", partialmethod(_Unknown._any, truth=_op == "eq"))
    setattr(Probe, f"__i{_name}__", partialmethod(Probe._in_place, _op))


def _product(x: Probe) -> Any:
    return x.apply("linear")


class Probing(ModuleSandbox):
    """Of one module, as it would run in training."""

    def __init__(self, module: nn.Module, parts: frozenset[str]) -> None:
        super().__init__(parts, Guards(), [[module]], Policy())
        self.shown = self._parameter
        self.receiver = self.given(self.read(0, itemgetter, 0))
        # Each op, with the call of a submodule that it came from, if any.
        self.ops: list[tuple[str, object]] = []
        self._within: object = None

    def _parameter(self, tensor: StandIn) -> Probe:
        return Probe(self, like=self.values[place_of(tensor)[1]])

    def attribute(self, number: int, name: str) -> Any:
        return name == "training" or super().attribute(number, name)

    def callable(self, number: int) -> Callable[..., Any]:
        """A wrapper may be gone by the time of a call."""
        is_wrapper = hasattr(self.values[number], "__wrapped__")
        return super().callable(self.read(number, unwrap) if is_wrapper else number)

    def module(self, number: int) -> Callable[..., Any]:
        forward = _product if self.is_adapted(number) else super().module(number)

        def call(*args: Any, **kwargs: Any) -> Any:
            outer, self._within = self._within, self._within or object()
            try:
                return forward(*args, **kwargs)
            finally:
                self._within = outer

        return call

    def note(self, name: str) -> None:
        self.ops.append((name, self._within))

    def run(self, function: Any, *args: Any) -> Any:
        """A method of the module. `ops` are then its own."""
        self.ops = []
        self.values[0].append(function)
        number = self.read(0, itemgetter, len(self.values[0]) - 1)
        return self.callable(number)(self.receiver, *args)
