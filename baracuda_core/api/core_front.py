"""The core's own front: any DLPack tensors in, bc.Tensors out."""

from typing import Any

from baracuda_core import _native, backends
from baracuda_core.api.front import Front
from baracuda_core.api.generator import Generator, default_generator
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec, View
from baracuda_core.catalog import surface


class CoreFront(Front):
    surface = surface.CORE

    def spec(self, tensor: Any) -> Spec:
        return tensor if isinstance(tensor, Spec) else _native.import_array(tensor).spec

    def maker(self, spec: Spec) -> None:
        return None

    def view(self, base: Any, view: View) -> _native.Array:
        array = _native.import_array(base)
        return array._view(view.shape, view.strides, view.dtype.code, view.offset)

    def default_device(self) -> str:
        return backends.default_device()

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        if generator is None or isinstance(generator, Generator):
            return (generator or default_generator).next_key(device, beside)
        if not isinstance(generator, Spec) and not hasattr(generator, "__dlpack__"):
            raise ArgumentTypeError(f"'generator' must be a bc.Generator, not {generator!r}")
        return generator


CORE = CoreFront()
