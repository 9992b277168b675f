"""The little that differs between frameworks: their tensors, and how they replay a step."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

import baracuda_core as bc

# step(weights, cache, inputs) -> (result, cache), where `inputs` alone changes between calls
Step = Callable[[Any, Any, Any], tuple[Any, Any]]


class Core:
    """Needs no other framework."""

    ops: Any = bc.ops

    def __init__(self, device: str | None = None) -> None:
        self.device = bc.asarray(0, device=device or bc.devices()[:2][-1]).device

    def adopt(self, tensor: bc.Tensor) -> Any:
        return tensor

    def tensor(self, x: Any, dtype: Any = None) -> Any:
        """Any array or quantised weight as this framework's, on the device."""
        if isinstance(x, bc.QuantTensor):
            return x.map(self.tensor)
        return self.adopt(bc.asarray(x, dtype, device=self.device))

    def ints(self, values: Any) -> Any:
        return self.tensor(np.asarray(values, np.int32))

    def repeated(self, step: Step, weights: Any, cache: Any) -> Callable[[Any], Any]:
        """A function of NumPy inputs, which on a GPU is one CUDA graph."""
        return bc.graphed(lambda inputs: step(weights, cache, inputs)[0], self.device)


class Adapter(Core):
    """Runs a step op by op."""

    name: str

    def __init__(self, device: str | None = None) -> None:
        super().__init__(device)
        try:
            self.library, self.ops = map(import_module, (self.name, f"baracuda_{self.name}"))
        except ImportError as error:
            raise bc.BackendError(f"{self.name} is not installed ({error})") from None

    def adopt(self, tensor: bc.Tensor) -> Any:
        return self.library.from_dlpack(tensor)

    def repeated(self, step: Step, weights: Any, cache: Any) -> Callable[[Any], Any]:
        return lambda inputs: step(weights, cache, self.tensor(inputs))[0]


class CuPy(Adapter):
    name = "cupy"


class Torch(Adapter):
    name = "torch"

    def repeated(self, step: Step, weights: Any, cache: Any) -> Callable[[Any], Any]:
        if self.device == "cpu":
            return super().repeated(step, weights, cache)
        torch = self.library
        recorded: list[Any] = []

        def replay(inputs: Any) -> Any:
            if not recorded:
                graph, static = torch.cuda.CUDAGraph(), self.tensor(inputs)
                with torch.cuda.graph(graph, stream=torch.cuda.Stream(self.device)):
                    recorded.append((graph, static, step(weights, cache, static)[0]))
            graph, static, result = recorded[0]
            static.copy_(torch.from_numpy(inputs))
            graph.replay()
            return result

        return replay


class Jax(Adapter):
    name = "jax"

    def adopt(self, tensor: bc.Tensor) -> Any:
        return self.library.dlpack.from_dlpack(tensor)

    def repeated(self, step: Step, weights: Any, cache: Any) -> Callable[[Any], Any]:
        compiled = self.library.jit(step, donate_argnums=1)  # so the cache is written in place

        def run(inputs: Any) -> Any:
            nonlocal cache
            result, cache = compiled(weights, cache, inputs)
            return result

        return run


FRAMEWORKS = {"core": Core, "torch": Torch, "jax": Jax, "cupy": CuPy}
