"""The linear layers that a region calls. Those of LoRA and 4-bit models are `lora`'s to compute."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

import baracuda_torch as bt
from baracuda_core.api.guards import Opaque
from baracuda_core.planning.flat import map_tree
from baracuda_torch.patching import lora
from baracuda_torch.patching.plain import is_plain_linear
from baracuda_torch.patching.sandbox import ModuleSandbox


def _adapters(dtype: torch.dtype, device: torch.device) -> Callable[[nn.Module], Any]:
    """A guard on all that `lora` reads of a layer, given such an input."""
    x: Any = SimpleNamespace(dtype=dtype, device=device)
    return lambda layer: map_tree(lambda part: part, lora.layer_of(layer, x))


class LinearSandbox(ModuleSandbox):
    """Notes which linear layers share an input. In a second run, three that do are one op."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.readers: dict[int, list[int]] = {}  # by the number of their input
        self.triples: list[list[int]] = []
        self._ready: dict[tuple[int, int], Any] = {}  # by the numbers of a layer and its input

    def module(self, number: int) -> Callable[..., Any]:
        layer = self.values[number]
        if self.is_adapted(number) or (type(layer) is nn.Linear and is_plain_linear(layer)):
            return partial(self._projected, number)
        return super().module(number)

    def _projected(self, number: int, input: Any) -> Any:
        x, trace = input, input.trace
        self.readers.setdefault(x.value.data, []).append(number)
        for numbers in (each for each in self.triples if each[0] == number):
            for each in numbers:  # which guards them
                trace.rewriting(partial(self._product(each, x), x))
            made = trace.rewriting(partial(lora.projections, x, [self.values[n] for n in numbers]))
            self._ready.update(zip(((n, x.value.data) for n in numbers), made or ()))
        if (number, x.value.data) in self._ready:
            return self._ready.pop((number, x.value.data))
        return trace.projected(self.values[number], self._product(number, x), x)

    def _product(self, number: int, x: Any) -> Callable[[Any], Any]:
        if not self.is_adapted(number):
            return super().module(number)
        if not self.given(self.read(number, _adapters, x.dtype, x.device)):
            raise Opaque
        part: Any = lora.layer_of(self.values[number], x)
        if part.adapter or part.dtype:
            return partial(lora.product, part=part)
        return partial(bt.linear, weight=part.weight, bias=part.bias)

    def finds_triples(self) -> bool:
        triples = (numbers for numbers in self.readers.values() if len(numbers) == 3)
        self.triples = [[*numbers] for numbers in triples if any(map(self.is_adapted, numbers))]
        return bool(self.triples)
