"""What a model's own `forward` gets from its head in the place of logits.

Scales, soft caps, casts, biases, slices and reshapes change the `Projection` that it stands for,
and cross entropy takes that. Any other use runs all that the code has asked for so far, in order,
so views and edits in place are PyTorch's own. It is no tensor, and torch.compile traces it away.
"""

import operator
from collections.abc import Callable
from math import inf, prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from baracuda_torch.patching.logits import Projection
from baracuda_torch.patching.plain import are_plain

# Each rule gives the projection after an op, or None if there is none.


def _times(p: Projection, factor: Any) -> Projection | None:
    if not (isinstance(factor, int | float) and 0 < factor < inf):
        return None
    return p.replace(scale=p.scale * factor) if p.cap is None else p.replace(cap=p.cap * factor)


def _over(p: Projection, divisor: Any) -> Projection | None:
    return _times(p, 1 / divisor) if isinstance(divisor, int | float) and divisor else None


def _tanh(p: Projection) -> Projection | None:
    return p.replace(cap=1.0) if p.cap is None else None


def _plus(p: Projection, bias: Any) -> Projection | None:
    if not (isinstance(bias, Tensor) and bias.is_floating_point() and p.scale == 1 and not p.cap):
        return None
    is_row = 0 < bias.ndim <= p.hidden.ndim and bias.shape[-1] == bias.numel() == len(p.weight)
    if not (is_row and bias.device == p.hidden.device and are_plain(row := bias.reshape(-1))):
        return None
    total = row if p.bias is None else p.bias + row
    return _to(p.replace(bias=total), torch.promote_types(p.dtype, bias.dtype))


def _to(p: Projection, *given: Any, **named: Any) -> Projection | None:
    """A cast may widen. One that rounds is a use."""
    for value in (*given, *named.values()):
        if isinstance(value, torch.dtype) and value in (p.dtype, torch.float32):
            if p.dtype.itemsize > value.itemsize:
                return None
            p = p.replace(dtype=value)
        elif not (isinstance(value, torch.device) and value == p.hidden.device):
            return None
    return p


def _reshape(p: Projection, *shape: Any) -> Projection | None:
    *rows, classes = shape[0] if isinstance(shape[0], tuple | list) else shape
    if classes == len(p.weight) or (classes == -1 and prod(rows) == prod(p.hidden.shape[:-1])):
        return p.replace(hidden=p.hidden.reshape(*rows, p.hidden.shape[-1]))
    return None


def _flatten(p: Projection, start_dim: int = 0, end_dim: int = -1) -> Projection | None:
    keeps_classes = end_dim not in (-1, p.hidden.ndim - 1)
    return p.replace(hidden=p.hidden.flatten(start_dim, end_dim)) if keeps_classes else None


def _index(p: Projection, key: Any) -> Projection | None:
    key = key if isinstance(key, tuple) else (key,)
    if not all(k is ... or isinstance(k, int | slice | Tensor) for k in key):
        return None
    masks = [k for k in key if isinstance(k, Tensor) and k.dtype in (torch.bool, torch.uint8)]
    axes = len(key) + sum(mask.ndim - 1 for mask in masks)
    if key[-1] is ... or (axes < p.hidden.ndim and not any(k is ... for k in key)):
        return p.replace(hidden=p.hidden[key])
    if not isinstance(classes := key[-1], slice):
        return None
    p = p.replace(hidden=p.hidden[(*key[:-1], slice(None))])
    if classes.start is None and classes.stop is None and classes.step is None:
        return p
    return p.replace(weight=p.weight[classes], bias=p.bias if p.bias is None else p.bias[classes])


def _cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    if not (isinstance(input, Deferred) and input.is_pending() and input.ndim == 2):
        return None
    usual = weight is None and size_average is None and reduce is None
    if not (usual and are_plain(target) and target.dtype == torch.int64):
        return None
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = input.projection.cross_entropy(target, reduction=reduction, **options)
    return loss if torch.is_autocast_enabled(input.device.type) else loss.to(input.dtype)


def real(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)([real(each) for each in x])
    return x.value() if isinstance(x, Deferred) else x


def _method(function: Callable[..., Any], rule: Any = None) -> Callable[..., Any]:
    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        if rule and self.is_pending() and (made := rule(self.projection, *args, **kwargs)):
            values, place = self.tape.values, self.place  # a step that held `self` would be a cycle
            return Deferred(made, self.tape, lambda: function(values[place], *args, **kwargs))
        return function(self.value(), *real(args), **kwargs)

    return method


def _named(name: str, rule: Any = None) -> Callable[..., Any]:
    return _method(lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), rule)


class Tape:
    """The steps from one call of a head, and the results of those that have run."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], Tensor]] = []
        self.values: list[Tensor] = []
        self.records = torch.is_grad_enabled()


class Deferred:
    def __init__(self, projection: Projection, tape: Tape, step: Callable[[], Tensor]) -> None:
        self.projection, self.tape, self.place = projection, tape, len(tape.steps)
        self.shape = torch.Size([*projection.hidden.shape[:-1], len(projection.weight)])
        self.ndim, self.dtype = projection.hidden.ndim, projection.dtype
        self.device = projection.hidden.device
        tape.steps.append(step)

    def is_pending(self) -> bool:
        return not self.tape.values and self.tape.records == torch.is_grad_enabled()

    def value(self) -> Tensor:
        if not self.tape.values:
            with torch.set_grad_enabled(self.tape.records):
                for step in self.tape.steps:
                    self.tape.values.append(step())
        return self.tape.values[self.place]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value(), name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.tanh and not kwargs:
            return args[0].tanh()
        if func is Tensor.add and not kwargs:  # what torch.compile makes of `+`, in either order
            logits, other = args if isinstance(args[0], cls) else args[::-1]
            return logits.__add__(other)
        if func is F.cross_entropy and (loss := _cross_entropy(*args, **kwargs)) is not None:
            return loss
        return func(*real(args), **{name: real(x) for name, x in kwargs.items()})

    __mul__ = __rmul__ = _method(operator.mul, _times)
    __truediv__ = _method(operator.truediv, _over)
    __add__ = __radd__ = _method(operator.add, _plus)
    __getitem__ = _method(operator.getitem, _index)
    tanh, to, flatten = _named("tanh", _tanh), _named("to", _to), _named("flatten", _flatten)
    view, reshape = _named("view", _reshape), _named("reshape", _reshape)
    contiguous = _named("contiguous", lambda p, **_: p)
    float = _named("float", lambda p: _to(p, torch.float32))


# Python looks operators up in the class, past `__getattr__`.
_OPERATORS = "sub rsub rtruediv pow matmul neg abs iadd isub imul itruediv lt le gt ge eq ne"
for _name in (*_OPERATORS.split(), "setitem", "len", "iter"):
    setattr(Deferred, f"__{_name}__", _named(f"__{_name}__"))
