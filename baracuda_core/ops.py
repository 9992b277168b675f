"""Every op of the registry, as a function from DLPack tensors to bc.Tensors."""

from baracuda_core.api import core_front as _core_front

_core_front.CORE.serve(globals())
