"""GPU ops for any DLPack tensor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from baracuda_core import ops
from baracuda_core.api.fuse import fuse
from baracuda_core.api.generator import Generator
from baracuda_core.api.graph import Graph, graphed
from baracuda_core.api.plans import Plan, can_implement, plan, vjp
from baracuda_core.api.precompile import preload
from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.api.streams import stream, synchronize
from baracuda_core.api.tensor import Tensor
from baracuda_core.api.transfer import asarray
from baracuda_core.backends import devices
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BackendError,
    BaracudaError,
    CompileError,
    FormatError,
    LinAlgError,
    OutOfMemoryError,
    OutOfRangeError,
    RegistryError,
    UnsupportedError,
)
from baracuda_core.base.preference import Precision, Preference
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op_files import load_ops

__version__ = "0.1.0"
__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "BackendError",
    "BaracudaError",
    "CompileError",
    "DType",
    "FormatError",
    "Generator",
    "Graph",
    "LinAlgError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Plan",
    "Precision",
    "Preference",
    "QuantTensor",
    "RegistryError",
    "Spec",
    "Tensor",
    "UnsupportedError",
    "asarray",
    "can_implement",
    "devices",
    "fuse",
    "graphed",
    "load_ops",
    "ops",
    "plan",
    "preload",
    "stream",
    "synchronize",
    "vjp",
]

# Tracebacks and pickles then name each error as users import it.
for _name in __all__:
    if _name.endswith("Error"):
        globals()[_name].__module__ = __name__

if TYPE_CHECKING:
    from baracuda_core import formats as formats
else:

    def __getattr__(name: str) -> Any:
        if name == "formats":
            return import_module(f"{__name__}.formats")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
