"""The trace of a region: the ops that its code calls, or one of ours for what they add up to."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import nn

import baracuda_torch as bt
from baracuda_core import Preference
from baracuda_core.api.front import Front, Values
from baracuda_core.api.traced import Traced
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import map_tree
from baracuda_torch.fusing import TorchTrace
from baracuda_torch.patching import kinds, lora
from baracuda_torch.patching.classes import uncast

Named = dict[str, Any]
_GATES = {"silu": "silu", "relu": "relu", "gelu none": "gelu", "gelu tanh": "gelu_tanh"}
_ROWWISE = {"add", "sub", "mul", "neg", "narrow", "slice", "cat"}


def memory_of(x: torch.Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


class RegionTrace(TorchTrace):
    def __init__(self, front: Front, parts: frozenset[str]) -> None:
        super().__init__(front, None)
        self.parts = parts
        self.buffers: list[Traced] = []  # the module's tensors that need no gradient
        self.guarded: dict[Any, Traced] = {}  # by the id and by the memory of each real tensor
        self._makers: dict[int, tuple[str, Named]] = {}  # by the number of a value
        self._joined: set[int] = set()  # transposes that stand for a contiguous result of `cat`
        self._layer: Named = {}  # the linear layer that is being called
        self._is_rewriting = False

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        layer, self._layer = self._layer, {}
        named = dict(zip(op.names, map_tree(self._as_it_is_now, values))) | layer
        if kinds.is_identity(op, named):
            return values[0]
        made = None
        if not self._is_rewriting:
            kinds.admit(op, named, self.parts)
            made = self.rewriting(partial(self._rewritten, op.name, named, values))
        made = super().call(op, values, prefer, None) if made is None else made
        if isinstance(made, Traced):
            self._makers.setdefault(made.value.data, (op.name, named))
        elif op.name in ("chunk", "split") and named["dim"] in (-1, made[0].ndim - 1):
            self._note_pieces(made, values[0])
        return self.deliver(op, made, out)

    def rewriting(self, rewrite: Any) -> Any:
        self._is_rewriting = True
        try:
            return rewrite()
        finally:
            self._is_rewriting = False

    def _value(self, x: Any, is_argument: bool = False) -> Any:
        """`lora` reads a layer's own tensors, or aliases of them."""
        if isinstance(x, torch.Tensor):
            x = self.guarded[id(x) if id(x) in self.guarded else memory_of(x)]
        return super()._value(x, is_argument)

    def _is_in_memory(self, target: Any) -> bool:
        """A buffer's new value is a result of the region, which is copied to it afterwards."""
        return not any(target is x for x in self.buffers) and super()._is_in_memory(target)

    def _as_it_is_now(self, x: Any) -> Any:
        return self.traced_type(self, x.value, x.shared) if isinstance(x, Traced) else x

    def _maker(self, x: Any) -> tuple[str, Named]:
        return self._makers.get(x.value.data, ("", {})) if isinstance(x, Traced) else ("", {})

    def _rewritten(self, name: str, named: Named, values: Values) -> Any:
        if name == "linear":
            return self._gated_mlp(named)
        if name == "batch_norm":
            return _batch_norm(*values)
        commuting = {"add": self._with_residual, "mul": self._rms_norm}
        if name in commuting and named.get("alpha", 1) == 1:
            for a, b in permutations([named["input"], named["other"]]):
                if isinstance(b, Traced) and (made := commuting[name](a, b)) is not None:
                    return made
        return self._before_transpose(name, named) if name in _ROWWISE else None

    def _before_cast(self, x: Any) -> Any:
        made_by, named = self._maker(x)
        return next(iter(named.values())) if made_by == "astype" else x

    def _rms_norm(self, normed: Any, weight: Any) -> Any:
        """weight * (h * rsqrt(mean(h ^ 2, -1) + eps)).to(x.dtype), where h is x.float()."""
        made_by, product = self._maker(self._before_cast(normed))
        if made_by != "mul" or not isinstance(h := product["input"], Traced):
            return None
        calls, operand = [], product["other"]
        for name in "rsqrt", "add", "mean", "pow":
            made_by, named = self._maker(operand)
            if made_by != name:
                return None
            calls.append(named)
            operand = named["input"]
        x, (_, total, mean, power) = self._before_cast(h), calls
        options = total["other"], total["alpha"], mean["dim"], mean["keepdim"], power["exponent"]
        match (*options, mean["dtype"]):
            case float(eps), 1, -1, True, int(2), None if operand.value is h.value:
                is_alike = x.dtype == normed.dtype == weight.dtype and weight.shape == x.shape[-1:]
                if is_alike and h.value.dtype is x.value.dtype.wide:
                    with uncast(x):
                        return bt.rms_norm(x, weight.shape, weight, eps)
        return None

    def _note_pieces(self, pieces: list[Any], whole: Any) -> None:
        """Columns of a product are the products of its weight's rows, as for `gate_up_proj`."""
        name, named = self._maker(whole)
        if name == "linear" and named.get("bias", True) is None:
            rows = self.rewriting(partial(named["weight"].split, [x.shape[-1] for x in pieces]))
            for piece, weight in zip(pieces, rows):
                self._makers[piece.value.data] = name, {**named, "weight": weight, "layer": None}

    def _gated_mlp(self, down: Named) -> Any:
        """down(activation(gate(x)) * up(x)), which keeps two of its three wide activations."""
        name, named = self._maker(down["input"])
        factors = [named["input"], named["other"]] if name == "mul" else []
        for gated, other in zip(factors, factors[::-1]):
            name, named = self._maker(gated)
            activation = _GATES.get(f"{name} {named['approximate']}" if name == "gelu" else name)
            (first, gate), (second, up) = self._maker(named.get("input")), self._maker(other)
            if not (activation and first == second == "linear"):
                continue
            x, products = gate["input"], (gate, up, down)
            if x.value is not up["input"].value:
                continue
            if all("weight" in each for each in products):
                g, u, d = (each["weight"] for each in products)
                if all(each["bias"] is None for each in products) and g.shape == u.shape:
                    return bt.gated_mlp(x, g, u, d, None, activation)
            elif all(each.get("layer") for each in products):
                return lora.mlp(x, gate["layer"], up["layer"], down["layer"], activation)
        return None

    def _with_residual(self, y: Any, residual: Any) -> Any:
        """The sum joins the MLP's last product. Autocast would narrow a wider residual stream."""
        name, named = self._maker(y)
        if name != "gated_mlp" or named["residual"] is not None:
            return None
        if (residual.shape, residual.dtype) != (y.shape, y.dtype):
            return None
        return bt.gated_mlp(**{**named, "residual": residual})

    def _before_transpose(self, name: str, named: Named) -> Any:
        """f(x.transpose(a, b)) is f(x).transpose(a, b). A row program ends at a transpose, so this
        lets the rotation of q and k join their norms."""
        first = next(iter(named.values()))
        first = first[0] if name == "cat" else first
        made_by, swap = self._maker(first)
        if made_by != "transpose" or self.recorder.is_given(first.value.data):
            return None
        axes, last = (swap["dim0"], swap["dim1"]), first.ndim - 1
        ranks = [x.ndim for x in named.values() if isinstance(x, Traced)]
        if {-1, last} & {*axes} or named.get("dim", -1) not in (-1, last) or {*ranks} - {last + 1}:
            return None

        def transposed(x: Any) -> Any:
            if not isinstance(x, Traced):
                return x
            made_by, inner = self._maker(x)
            undoes = made_by == "transpose" and (inner["dim0"], inner["dim1"]) == axes
            return inner["input"] if undoes else x.transpose(*axes)

        made = first.apply(name, **{key: map_tree(transposed, x) for key, x in named.items()})
        made = made.transpose(*axes)
        if name == "cat" or first.value.data in self._joined:
            self._joined.add(made.value.data)
        return made

    def projected(self, layer: nn.Module, product: Callable[[Any], Any], x: Any) -> Any:
        """The call of a linear layer, which may be a LoRA or 4-bit one."""
        named = {"input": self._as_it_is_now(x), "layer": layer}
        if type(layer) is nn.Linear:
            self._layer = {"layer": layer}
            return product(x)
        made = self.rewriting(partial(self._gated_mlp, named))
        if made is None:
            made = self.rewriting(partial(product, x))
            self._makers[made.value.data] = "linear", named
        return made

    def laid_out(self, x: Any) -> Any:
        """As the code would have it, since what follows the region may take views."""
        source = x
        while (maker := self._maker(source))[0] not in ("", "transpose", "linear"):
            source = next(iter(maker[1].values()))
        if isinstance(source, Traced) and source.value.data in self._joined:
            x.value = x.contiguous().value
        return x


def _batch_norm(x: Any, *arguments: Any) -> Any:
    """Spelt out, so that the activation and the residual sum join its last pass, and their
    gradients its first."""
    running_mean, running_var, weight, bias, training, momentum, eps = arguments
    count, axes = x.numel() // x.shape[1], (0, *range(2, x.ndim))
    shapes = {each.shape for each in arguments[:4] if each is not None}
    if (training and count < 2) or shapes - {x.shape[1:2]}:
        return None  # the op has the error

    def spread(channels: Any) -> Any:
        return channels.reshape(-1, *[1] * (x.ndim - 2))

    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    if training:
        mean, var = wide.mean(axes), wide.var(axes, correction=0)
        unbiased = var * (count / (count - 1))
        for running, new in (running_mean, mean), (running_var, unbiased):
            if running is not None:
                running.copy_(running.to(wide).lerp(new.detach(), momentum))
    else:
        mean, var = running_mean.to(wide), running_var.to(wide)
    scale = (var + eps).rsqrt()
    y = (wide - spread(mean)) * spread(scale if weight is None else scale * weight)
    return (y if bias is None else y + spread(bias)).to(x.dtype)
