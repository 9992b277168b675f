"""What routes are made of: our ops and their gradients, called below autograd."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import Backward
from baracuda_core.planning.inference import infer
from baracuda_torch import front

Translation = Callable[..., Any]  # takes all of an aten op's arguments, by name
TRANSLATIONS: dict[str, Translation] = {}
REDUCTIONS = ("none", "mean", "sum")  # by aten's number


class Declined(Exception):
    """The call is left to PyTorch. Nothing has been written."""


def decline_if(condition: object) -> None:
    if condition:
        raise Declined


def translates(*names: str) -> Callable[[Translation], Translation]:
    """A name is an overload's, as "fill_.Scalar", or that of an op whose overload is unnamed."""

    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def copied(target: Tensor, source: Tensor) -> Tensor:
    decline_if(source.is_complex() and not target.is_complex())  # PyTorch warns
    bt.astype(source.expand_as(target), target.dtype, out=target)
    return target


def converted(x: Tensor, dtype: torch.dtype) -> Any:
    return x if x.dtype == dtype else bt.astype(x, dtype)


def filled(target: Tensor, value: Any) -> Tensor:
    bt.full(target.shape, value, dtype=target.dtype, device=target.device, out=target)
    return target


def results(name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
    """An op's outputs, then what it saves for its gradient."""
    op, torch_front = catalog.find(name), front.TORCH
    values = torch_front.prepared(op, op.arguments(*args, **kwargs), None)
    return torch_front.results(op, values, None, True)


def gradients(
    name: str,
    grad: Tensor,
    wanted: Mapping[str, bool],
    known: Mapping[str, Tensor | None],
    /,
    *args: Any,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The registry's gradient of a call, or None, for each parameter that `wanted` names.

    The call is made again only if the gradient reads a result that is not among the `known`. It is
    left to PyTorch if the registry gives no gradient for a tensor that wants one.
    """
    op, torch_front = catalog.find(name), front.TORCH
    values = torch_front.prepared(op, op.arguments(*args, **kwargs), None)
    given = flatten_arguments(op, values)
    made = flatten(op.results, infer(op, values, torch_front.spec).results)
    decline_if(grad.shape != made.tensors[0].shape)
    specs = [*map(torch_front.spec, given.tensors), *made.tensors]
    rule = Backward(op, given, made, specs, [wanted.get(owner, False) for owner in given.owners])
    every: list[Any] = [*given.tensors, *map(known.get, made.owners)]
    if any(every[i] is None for i in rule.keeps):
        again = torch_front.results(op, values, None, True)
        every = given.tensors + flatten(op.results, again).tensors
    kept = [every[i].reshape(specs[i].shape) for i in rule.keeps]
    kept = [
        converted(x, getattr(torch, specs[i].dtype.numpy_name)) for x, i in zip(kept, rule.keeps)
    ]
    ops = torch_front.namespace(None)
    grads = [ops.wrap(grad), *[None] * (len(made.tensors) - 1)]
    found = dict(zip(given.owners, rule(ops, kept, grads)))
    decline_if(any(wanted.get(owner) and value is None for owner, value in found.items()))
    return tuple((value := found.get(parameter)) and value.data for parameter in wanted)
