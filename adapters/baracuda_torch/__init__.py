"""Baracuda's ops on PyTorch tensors, with autograd and torch.compile."""

from baracuda_torch import compat as _compat  # noqa: F401
from baracuda_torch import front as _front
from baracuda_torch.fusing import fuse as fuse
from baracuda_torch.patching import patch as patch
from baracuda_torch.patching import registration as _registration
from baracuda_torch.patching import unpatch as unpatch
from baracuda_torch.routing import enable as enable

_front.TORCH.serve(globals())
_registration.register()
