"""The head and the loss of a language model in training, with no logits in memory.

The model's own `forward` runs, with a head that gives it `Deferred` logits.
"""

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from transformers import PreTrainedModel
from transformers.loss import loss_utils
from transformers.utils.generic import ModelOutput

from baracuda_torch.patching import lora, trl_head
from baracuda_torch.patching.classes import (
    Replacement,
    StandIn,
    definer,
    rebound,
    unpatched_class,
    with_body,
    would_run,
)
from baracuda_torch.patching.deferred import Deferred, Tape, real
from baracuda_torch.patching.logits import Projection, Promise
from baracuda_torch.patching.outputs import deferring_class
from baracuda_torch.patching.plain import Original, are_plain, is_plain_linear, is_unhooked
from baracuda_torch.patching.report import Skipped

_LOSSES = Original(loss_utils, "ForCausalLMLoss"), Original(loss_utils, "ForMaskedLMLoss")
_CALLED = (
    Original(loss_utils, "fixed_cross_entropy"),
    Original(F, "cross_entropy"),
    Original(nn.CrossEntropyLoss, "forward"),
)
_CRITERION = nn.CrossEntropyLoss


def _project(head: Any, hidden: Tensor) -> Any:
    if not (is_plain_linear(head) and are_plain(hidden)):
        return head(hidden)
    if hidden.dtype != head.weight.dtype and not torch.is_autocast_enabled(hidden.device.type):
        return head(hidden)  # which raises
    projection = Projection.of(hidden, head.weight, head.bias)
    return Deferred(projection, Tape(), projection.product)


class _Calling(StandIn):
    """A module whose call is `calls`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.calls(*args, **kwargs)


def _towards_head(module: Any, names: tuple[str, ...], forwards: list[Original]) -> Any:
    """The module, with the head that lies `names` below it deferred."""
    if not names:
        return _Calling(module, calls=partial(_project, lora.trained_copy(module)))
    patch = getattr(type(module), "_baracuda_patch", None)  # whose region might take the head
    forward = (patch.cls if patch and would_run(module, patch.methods) else type(module)).forward
    if not (forwards[0].is_same(forward) and is_unhooked(module)):
        return module
    way = {names[0]: _towards_head(getattr(module, names[0]), names[1:], forwards[1:])}
    return _Calling(module, calls=partial(forward, StandIn(module, **way)))


def _handed_over(output: Any, model: Any, head: Any, deferring: dict[type, type]) -> Any:
    """The output with lazy logits, and all else that was deferred computed."""
    if not isinstance(output, ModelOutput):
        return real(output)
    logits: Any = getattr(output, "logits", None)
    is_lazy = isinstance(logits, Deferred) and logits.is_pending() and type(output) in deferring
    for name, x in list(output.items()):
        if not (is_lazy and name == "logits"):
            output[name] = real(x)
    if not is_lazy:
        return output
    is_sharded = getattr(head, "_is_fsdp_managed_module", False)
    promise = Promise(logits.projection, is_sharded, hasattr(model, "_original_forward"))
    if torch.compiler.is_dynamo_compiling():
        return deferring[type(output)](**{**output, "logits": promise})
    output["logits"] = promise.logits()
    return output


def _fuses(model: Any, given: dict[str, Any], names: tuple[str, ...]) -> bool:
    """`names` are those that the code of the model's `forward` has."""
    as_dict = given.get("return_dict")
    return (
        model.training
        and given.get("labels") is not None
        and (model.config.return_dict if as_dict is None else as_dict)
        and ("loss_function" not in names or any(f.is_same(model.loss_function) for f in _LOSSES))
        and all(original.is_in_place() for original in _CALLED)
        and nn.CrossEntropyLoss is _CRITERION
        # Lazy logits could not cross the boundary of a transform.
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _criterion(weight: Any = None, **options: Any) -> Any:
    return partial(F.cross_entropy, weight=weight, **options)


def _traceable(body: Any) -> Callable[..., Any]:
    """torch.compile puts the call of a new CrossEntropyLoss in its graph without asking the
    arguments, so there the code gets the function. That takes a copy of its globals."""
    scope, names = body.__globals__, body.__code__.co_names
    if "CrossEntropyLoss" not in names:
        return body  # type: ignore[no-any-return]
    copied = {name: scope[name] for name in names if callable(scope.get(name))}
    copy = rebound(body, CrossEntropyLoss=_criterion, nn=StandIn(nn, CrossEntropyLoss=_criterion))

    def run(*args: Any, **kwargs: Any) -> Any:
        traces = torch.compiler.is_dynamo_compiling() and all(scope[n] is copied[n] for n in copied)
        return (copy if traces else body)(*args, **kwargs)

    return run


def _outputs(body: Any) -> list[type]:
    """The classes of output that the code names, and that have a loss and logits."""
    named = (body.__globals__.get(name) for name in body.__code__.co_names)
    classes = (x for x in named if isinstance(x, type) and issubclass(x, ModelOutput))
    return [cls for cls in classes if {"loss", "logits"} <= {*inspect.signature(cls).parameters}]


@dataclass(frozen=True)
class _Methods:
    names: tuple[str, ...]  # from the model to its head
    between: tuple[type, ...]  # the classes of the modules on that way

    def __call__(self, cls: Any) -> dict[str, Any]:
        own = inspect.unwrap(cls.forward)
        parameters, named = list(inspect.signature(own).parameters)[1:], own.__code__.co_names
        first, rest, code, scope = self.names[0], self.names[1:], _traceable(own), own.__globals__
        forwards = [Original(definer(each), "forward") for each in self.between]
        deferring = {output: deferring_class(output) for output in _outputs(own)}

        def body(model: Any, *args: Any, **kwargs: Any) -> Any:
            child = getattr(model, first)
            stand_in = StandIn(model, **{first: _towards_head(child, rest, forwards)})
            return _handed_over(code(stand_in, *args, **kwargs), model, child, deferring)

        decorated = with_body(cls.forward, body)

        def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
            fuses = _fuses(model, {**dict(zip(parameters, args)), **kwargs}, named)
            if fuses and scope.get("CrossEntropyLoss", _CRITERION) is _CRITERION:
                return decorated(model, *args, **kwargs)
            return None

        return {"forward": forward, "__setattr__": trl_head.set_attribute}


def _needs_itself(function: Any) -> bool:
    """Whether the code would tell a stand-in from its module: by `super()`, or by a store."""
    steps = pairwise(dis.get_instructions(function))
    stores = any(b.opname == "STORE_ATTR" and "self" in a.argrepr.split(", ") for a, b in steps)
    return stores or "__class__" in function.__code__.co_freevars


def _is_of_transformers(module: nn.Module) -> bool:
    return definer(unpatched_class(module)).__module__.startswith("transformers.")


def replacement(module: Any) -> Replacement | None:
    # Other code might hand the logits to an autograd function, which must get a tensor.
    if not (issubclass(type(module), PreTrainedModel) and _is_of_transformers(module)):
        return None
    own = inspect.unwrap(type(module).forward)
    head = "labels" in inspect.signature(own).parameters and module.get_output_embeddings()
    path = next((name for name, each in module.named_modules() if each is head), None)
    if not path:
        return None
    names = tuple(path.split("."))
    between = [module.get_submodule(".".join(names[:n])) for n in range(1, len(names))]
    if any(isinstance(each, PreTrainedModel) for each in between):
        return None  # that model has the head
    if not all(map(_is_of_transformers, between)):
        raise Skipped("its head lies within a module that is not transformers'")
    if not isinstance(lora.trained_copy(head), nn.Linear):
        raise Skipped(f"its head is a {type(head).__name__}, and no linear layer")
    if any(map(_needs_itself, (own, *(inspect.unwrap(type(m).forward) for m in between)))):
        raise Skipped("its forward calls super() or sets an attribute")
    if names[0] not in own.__code__.co_names or not _outputs(own):
        raise Skipped("its forward does not return the logits of its head")
    methods = _Methods(names, tuple(map(unpatched_class, between)))
    return Replacement("linear_cross_entropy", methods)
