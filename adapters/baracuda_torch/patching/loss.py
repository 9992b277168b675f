"""The head and the loss of a language model in training, with no logits in memory.

The model's own `forward` runs, with a head that gives it `Deferred` logits.
"""

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from transformers import PreTrainedModel
from transformers.loss import loss_utils
from transformers.utils import ModelOutput

from baracuda_torch.patching.classes import Replacement, StandIn, definer, rebound, with_body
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
    x, kind = hidden, hidden.device.type
    if torch.is_autocast_enabled(kind) and x.dtype != torch.float64:
        x = x.to(torch.get_autocast_dtype(kind))
    elif x.dtype != head.weight.dtype:
        return head(hidden)  # which raises
    projection = Projection(x, head.weight, head.bias, x.dtype)
    return Deferred(projection, Tape(), projection.product)


class _Calling(StandIn):
    """A module whose call is `calls`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.calls(*args, **kwargs)


def _towards_head(module: Any, names: tuple[str, ...], forwards: list[Original]) -> Any:
    """The module, with the head that lies `names` below it deferred."""
    if not names:
        return _Calling(module, calls=partial(_project, module))
    if not (forwards[0].is_same(type(module).forward) and is_unhooked(module)):
        return module
    child = _towards_head(getattr(module, names[0]), names[1:], forwards[1:])
    return _Calling(
        module, calls=partial(type(module).forward, StandIn(module, **{names[0]: child}))
    )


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
    copied = {name: scope[name] for name in names if name in scope}
    copy = rebound(body, CrossEntropyLoss=_criterion, nn=StandIn(nn, CrossEntropyLoss=_criterion))

    def run(*args: Any, **kwargs: Any) -> Any:
        traces = torch.compiler.is_dynamo_compiling() and all(scope[n] is copied[n] for n in copied)
        return (copy if traces else body)(*args, **kwargs)

    return run


def _outputs(body: Any) -> list[type]:
    """The classes of output that the code names, and that have logits."""
    named = (body.__globals__.get(name) for name in body.__code__.co_names)
    classes = (x for x in named if isinstance(x, type) and issubclass(x, ModelOutput))
    return [cls for cls in classes if any(field.name == "logits" for field in fields(cls))]


@dataclass(frozen=True)
class _Methods:
    names: tuple[str, ...]  # from the model to its head
    between: tuple[type, ...] = ()  # the classes of the modules on that way

    def __call__(self, cls: Any) -> dict[str, Any]:
        own = inspect.unwrap(cls.forward)
        parameters, named = list(inspect.signature(own).parameters)[1:], own.__code__.co_names
        first, rest, code, scope = self.names[0], self.names[1:], _traceable(own), own.__globals__
        forwards = [Original(definer(each), "forward") for each in self.between]
        deferring = {output: deferring_class(output) for output in _outputs(own)}

        def body(model: Any, *args: Any, **kwargs: Any) -> Any:
            child = getattr(model, first)
            output = code(
                StandIn(model, **{first: _towards_head(child, rest, forwards)}), *args, **kwargs
            )
            if not isinstance(output, ModelOutput):
                return tuple(map(real, output))
            for name, x in list(output.items()):
                if not isinstance(x, Deferred):
                    continue
                if name == "logits" and x.is_pending():
                    is_sharded = getattr(child, "_is_fsdp_managed_module", False)
                    promise = Promise(x.projection, is_sharded, hasattr(model, "_original_forward"))
                    output[name] = promise
                else:
                    output[name] = x.value()
            if not isinstance(promise := output.get("logits"), Promise):
                return output
            if torch.compiler.is_dynamo_compiling() and type(output) in deferring:
                return deferring[type(output)](**output)
            output["logits"] = promise.logits()
            return output

        decorated = with_body(cls.forward, body)

        def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
            fuses = _fuses(model, {**dict(zip(parameters, args)), **kwargs}, named)
            if fuses and scope.get("CrossEntropyLoss", _CRITERION) is _CRITERION:
                return decorated(model, *args, **kwargs)
            return None

        return {"forward": forward}


methods = _Methods(("lm_head",))


def _needs_itself(function: Any) -> bool:
    """Whether the code would tell a stand-in from its module: by `super()`, or by a store."""
    steps = pairwise(dis.get_instructions(function))
    stores = any(b.opname == "STORE_ATTR" and "self" in a.argrepr.split(", ") for a, b in steps)
    return stores or "__class__" in function.__code__.co_freevars


def replacement(module: nn.Module) -> Replacement | None:
    if not isinstance(module, PreTrainedModel):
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
    if not isinstance(head, nn.Linear):
        raise Skipped(f"its head is a {type(head).__name__}, and no linear layer")
    if any(map(_needs_itself, (own, *(inspect.unwrap(type(m).forward) for m in between)))):
        raise Skipped("its forward calls super() or sets an attribute")
    if names[0] not in own.__code__.co_names or not _outputs(own):
        raise Skipped("its forward does not return the logits of its head")
    return Replacement("linear_cross_entropy", _Methods(names, tuple(map(type, between))))
