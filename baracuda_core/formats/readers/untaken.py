"""The tensors of a checkpoint that no layer has claimed yet."""

from baracuda_core.base.errors import require
from baracuda_core.formats.quantization_config import RAW
from baracuda_core.formats.stored import Stored, Unreadable


class Untaken(dict[str, Stored]):
    def __init__(self, tensors: dict[str, Stored | Unreadable]) -> None:
        super().__init__({name: x for name, x in tensors.items() if isinstance(x, Stored)})
        self.unreadable = {name: x for name, x in tensors.items() if isinstance(x, Unreadable)}

    def take(self, name: str) -> Stored:
        if name in self.unreadable:
            raise self.unreadable[name].error()
        require(name in self, f"its layer lacks {name!r}; {RAW}")
        return self.pop(name)
