"""A checkpoint's tensors, of which none is guessed and none goes unused."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import baracuda_core as bc


class Tensors:
    """Under the names that `rename` gives. `names` leads back to the file's own."""

    def __init__(
        self, stored: Mapping[str, Any], rename: Callable[[str], str], dtype: str, device: str
    ) -> None:
        self._stored, self._dtype, self._device = stored, dtype, device
        self.names: dict[str, str] = {}
        for name in stored:
            if (other := self.names.setdefault(rename(name), name)) != name:
                raise bc.FormatError(f"the model has one tensor twice, as {other} and {name}")
        self._unused = dict(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def take(self, name: str, *shape: int) -> Any:
        """On the device, so that the host holds one tensor at a time."""
        if name not in self.names:
            raise bc.FormatError(f"the model has no tensor {name}")
        own = self._unused.pop(name)
        x = self._stored[own]
        if tuple(x.shape) != shape:
            raise bc.FormatError(
                f"{own} has shape {tuple(x.shape)}, but the model's configuration gives {shape}"
            )
        if isinstance(x, bc.QuantTensor):
            return x.to(self._device) if len(shape) == 2 else self._dense(x.dequantize())
        if not (x := bc.asarray(x)).dtype.inexact:
            raise bc.UnsupportedError(f"{own} holds {x.dtype} codes of an unknown format")
        return self._dense(x)

    def _dense(self, x: bc.Tensor) -> bc.Tensor:
        return bc.asarray(x, self._dtype, device=self._device)

    def refuse_rest(self, architecture: str, *harmless: str) -> None:
        """`harmless` are patterns."""
        for name, own in sorted(self._unused.items()):
            if not any(re.fullmatch(pattern, name) for pattern in harmless):
                raise bc.UnsupportedError(f"the architecture is not {architecture}'s: it has {own}")
