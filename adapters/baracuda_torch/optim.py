"""Drop-in optimizers, whose steps are a few launches, read nothing back, and can be captured.

They take the arguments of PyTorch's classes and exchange state dicts with them. `foreach`, `fused`
and `capturable` are accepted and change nothing. Two options are new: `master_weights` keeps a
float32 copy of each 16-bit parameter, and float32 state; `state_dtype` sets the state's dtype.
An element of a parameter that was edited since the last step replaces its copy.
To change the learning rate of a captured step, pass it as a tensor on the parameters' device.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim.optimizer import ParamsT

import baracuda_torch as bt
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.families.optim import muon
from baracuda_torch.tensors import is_distributed

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Muon"]
Group = dict[str, Any]

# A key of a parameter's state -> the list of the step op that it joins.
_LISTS = {
    "step": "steps",
    "exp_avg": "exp_avgs",
    "exp_avg_sq": "exp_avg_sqs",
    "max_exp_avg_sq": "max_exp_avg_sqs",
    "momentum_buffer": "momentum_buffers",
    "master_param": "master_params",
}
_OPTIONS = {
    "maximize": False,
    "master_weights": False,
    "state_dtype": None,
    "differentiable": False,
}
_IGNORED = ("foreach", "fused", "capturable")
_NOT_DIFFERENTIABLE = "a step cannot be 'differentiable'"


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _local(tensor: Any) -> Any:
    return tensor.to_local() if is_distributed(tensor) else tensor


def _has_master(group: Group, param: Tensor) -> bool:
    return bool(group["master_weights"]) and param.element_size() == 2


def _dtype_of(key: str, group: Group, param: Tensor) -> torch.dtype:
    if key in ("step", "master_param"):
        return torch.float32
    usual = torch.float32 if _has_master(group, param) else param.dtype
    return usual if param.is_complex() else group["state_dtype"] or usual


def _unscale(grads: list[Tensor], scale: Tensor) -> None:
    grads = [*map(_local, grads)]
    wide = any(grad.dtype == torch.float64 for grad in grads)
    norm = grads[0].new_empty((), dtype=torch.float64 if wide else torch.float32)
    bt.grad_unscale_clip(grads, scale, out=(grads, norm, norm.new_empty((), dtype=torch.float32)))


class _Optimizer(torch.optim.Optimizer):
    _step_supports_amp_scaling = True  # GradScaler then hands over `grad_scale` and `found_inf`
    _numbers: ClassVar[tuple[str, ...]]  # a group's entries that the op takes by the same name
    _settings: ClassVar[tuple[str, ...]] = ()  # and those that are no numbers of a step
    _elementwise: ClassVar[bool] = True  # so that a shard's step needs no other shard

    def __init__(self, params: ParamsT, options: Mapping[str, Any], **defaults: Any) -> None:
        if unknown := options.keys() - {*_OPTIONS, *_IGNORED}:
            raise ArgumentTypeError(f"{type(self).__name__} has no option {min(unknown)!r}")
        require(not options.get("differentiable"), _NOT_DIFFERENTIABLE)
        own = {name: options.get(name, default) for name, default in _OPTIONS.items()}
        super().__init__(params, {**defaults, **own})

    def _op(self, group: Group) -> Callable[..., None]:
        raise NotImplementedError

    def _state_keys(self, group: Group) -> list[str]:
        raise NotImplementedError

    def _check(self, group: Group) -> None:
        require(not group.get("differentiable"), _NOT_DIFFERENTIABLE)
        numbers = {name: (group[name], math.inf) for name in self._numbers if name != "dampening"}
        numbers.update({f"betas[{i}]": (b, 1) for i, b in enumerate(group.get("betas", ()))})
        for name, (value, limit) in numbers.items():
            require(0 <= value < limit, f"'{name}' is {value}; it must lie in [0, {limit})")

    def add_param_group(self, param_group: Group) -> None:
        self._check({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.update({k: v for k, v in self.defaults.items() if k not in group})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch's would round float32 state to the dtype of its parameter."""
        final: dict[str, Any] = {}  # as the caller's hooks leave it
        with (
            self.register_load_state_dict_pre_hook(lambda _, loaded: final.update(loaded)),
            self.register_load_state_dict_post_hook(lambda _: self._restore(final), True),
        ):
            super().load_state_dict(state_dict)

    def _restore(self, loaded: dict[str, Any]) -> None:
        for group, saved in zip(self.param_groups, loaded["param_groups"]):
            for param, number in zip(group["params"], saved["params"]):
                for key, value in loaded["state"].get(number, {}).items():
                    if key in _LISTS and value is not None:
                        dtype = _dtype_of(key, group, param)
                        self.state[param][key] = torch.as_tensor(value).to(
                            param.device, dtype, copy=True
                        )

    def _initial(self, key: str, group: Group, param: Tensor) -> Tensor:
        if key == "master_param":
            return param.float()
        if key == "step":  # PyTorch's SGD counts nothing, but has a buffer only after a step
            begun = self.state[param].get("momentum_buffer") is not None
            return torch.full((), begun, dtype=torch.float32, device=param.device)
        return torch.zeros_like(param, dtype=_dtype_of(key, group, param))

    def _lists(self, group: Group) -> list[dict[str, list[Tensor]]]:
        """The op's lists, for each set of parameters that can share a call."""
        calls: dict[Any, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        keys = self._state_keys(group)
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if grad.is_sparse:
                raise ArgumentTypeError(f"{type(self).__name__} takes no sparse gradients")
            if (sharded := is_distributed(param)) and grad.placements != param.placements:
                grad = param.grad = grad.redistribute(placements=param.placements)
            mastered, gathered = _has_master(group, param), sharded and not self._elementwise
            tensors = {"params": param, "grads": grad.resolve_conj()}
            for key in [*keys, "master_param"] if mastered else keys:
                if (tensor := self.state[param].get(key)) is None:
                    tensor = self.state[param][key] = self._initial(key, group, param)
                tensors[_LISTS[key]] = tensor
            # The op gathers what it is given, so it is given one such parameter at a time.
            lists = calls[id(param) if gathered else (param.device, mastered)]
            for name, tensor in tensors.items():
                lists[name].append(_real(_local(tensor) if sharded and not gathered else tensor))
        return list(calls.values())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            calls = [(group, lists) for group in self.param_groups for lists in self._lists(group)]
            for group, lists in calls:
                numbers = {name: group[name] for name in self._numbers}
                numbers.update(zip(("beta1", "beta2"), group.get("betas", ())))
                numbers.update({n: getattr(self, n, None) for n in ("grad_scale", "found_inf")})
                for name, value in numbers.items():
                    if isinstance(value, Tensor):
                        device = value.device if value.is_cpu else lists["params"][0].device
                        numbers[name] = value.reshape(()).to(device)
                flags = {name: group[name] for name in ("maximize", *self._settings)}
                self._op(group)(**lists, **numbers, **flags, follow_params=True)
                # Only now, since a float16 gradient may underflow.
                if (scale := numbers["grad_scale"]) is not None:
                    _unscale(lists["grads"], scale)
            # A write to a shard does not count as one to its DTensor.
            groups = (group["params"] for group in self.param_groups)
            increment_version([p for g in groups for p in g if is_distributed(p)])
        return loss


class Adam(_Optimizer):
    """As torch.optim.Adam."""

    _numbers = ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _op(self, group: Group) -> Any:
        return bt.adamw_step if group["decoupled_weight_decay"] else bt.adam_step

    def _state_keys(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]


class AdamW(Adam):
    """As torch.optim.AdamW."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # which may be Adam's
            group["decoupled_weight_decay"] = True


class SGD(_Optimizer):
    """As torch.optim.SGD."""

    _numbers = ("lr", "momentum", "dampening", "weight_decay")
    _settings = ("nesterov",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        usable = group["momentum"] > 0 and group["dampening"] == 0
        require(usable or not group["nesterov"], "'nesterov' needs momentum and no dampening")

    def _op(self, group: Group) -> Any:
        return bt.sgd_step

    def _state_keys(self, group: Group) -> list[str]:
        if not group["momentum"]:
            return []
        return ["step", "momentum_buffer"] if group["dampening"] else ["momentum_buffer"]


class LAMB(_Optimizer):
    """Adam's direction plus weight decay, scaled to each tensor's norm: see `lamb_step`."""

    _numbers = ("lr", "eps", "weight_decay")
    _elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        **options: Any,
    ) -> None:
        super().__init__(params, options, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _op(self, group: Group) -> Any:
        return bt.lamb_step

    def _state_keys(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"]


class Muon(_Optimizer):
    """As torch.optim.Muon."""

    _numbers = ("lr", "weight_decay", "momentum", "eps")
    _settings = ("nesterov", "ns_coefficients", "ns_steps", "adjust_lr_fn")
    _elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        muon.check_options(group)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)  # which makes a list of the parameters
        for param in param_group["params"]:
            if param.ndim != 2 or param.is_complex():
                self.param_groups.pop()
                raise ArgumentValueError(
                    f"Muon takes only real matrices, not {param.dtype} of shape {(*param.shape,)}; "
                    "give such parameters to another optimizer"
                )

    def _op(self, group: Group) -> Any:
        return bt.muon_step

    def _state_keys(self, group: Group) -> list[str]:
        return ["momentum_buffer"]
