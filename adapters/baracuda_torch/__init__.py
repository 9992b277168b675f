"""Baracuda's ops on PyTorch tensors, with autograd and torch.compile."""

from baracuda_torch import front as _front

_front.TORCH.serve(globals())
