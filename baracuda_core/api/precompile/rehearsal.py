"""Calls on Specs: each is planned, nothing runs, and the kernels that it would launch are noted."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core.api.core_front import CORE, CoreFront
from baracuda_core.api.front import Values
from baracuda_core.api.pullback import vjp
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel, Launch
from baracuda_core.base import dtypes
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import VECTOR_BYTES, Spec, View
from baracuda_core.base.trees import leaves, map_leaves
from baracuda_core.catalog.op import Op, Saved, Sku
from baracuda_core.planning.blueprint import Blueprint, Seen

DEVICE = "cuda:0"


class Rehearsal(CoreFront):
    def __init__(
        self, backend: Backend, device: str = DEVICE, describe: Callable[[Any], Spec] = CORE.spec
    ) -> None:
        """`describe` reads any tensor that is no Spec."""
        super().__init__()
        self.backend, self.device, self.describe = backend, device, describe
        self.launches: list[str] = []  # by their short names, with the ops that libraries run
        self.kernels: dict[Kernel, None] = {}
        self.skus: set[tuple[Sku, dtypes.DType]] = set()
        self.unfinished: set[str] = set()  # ops whose plans stop at a library that needs the GPU

    def spec(self, tensor: Any) -> Spec:
        made = Spec.copied(tensor if isinstance(tensor, Spec) else self.describe(tensor))
        made.device = (
            self.device
            if made.shape or made.device != "cpu" or not isinstance(tensor, Spec)
            else made.device
        )
        return made

    def default_device(self) -> str:
        return self.device

    def random_key(self, generator: Any, device: str, beside: Any) -> Spec:
        if not isinstance(generator, Spec):
            generator = Spec((4,), dtypes.int32, None, device)
        key: Spec = generator
        return key

    def item(self, tensor: Any, name: str) -> int:
        """Stands for a size that the data would give."""
        return 2

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        def see(spec: Spec) -> Seen:
            return Seen(Ref.copied(self.spec(spec)), False, getattr(spec, "same", ()))

        blueprint = Blueprint(op, values, see, prefer, out, saved, backend=self.backend)
        for step in blueprint.builder.steps:
            if isinstance(step, Launch):
                self.kernels[step.kernel] = None
        self.launches += blueprint.assembly.launches()
        self.skus.update(blueprint.assembly.chosen)
        if blueprint.assembly.unfinished:
            self.unfinished.add(op.name)
        made: list[Any] = map_leaves(_as_argument, blueprint.results)
        return made

    def rehearse(
        self, op: Op, values: Sequence[Any], prefer: Preference | None, gradient: bool
    ) -> None:
        self.call(op, values, prefer, None)
        if gradient and op.differentiable:
            result, pullback = vjp(self, op, values, prefer)
            outputs = [spec for spec in leaves(result) if spec.dtype.inexact]
            pullback(*(Spec(spec.shape, spec.dtype, None, spec.device) for spec in outputs))


def _as_argument(result: Spec) -> Spec:
    spec = Spec.copied(result)
    if isinstance(result, View) and result.offset % VECTOR_BYTES:
        spec.align = result.offset & -result.offset
    return spec
