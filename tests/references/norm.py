"""The fused norms, as the PyTorch calls that they replace."""

import torch.nn.functional as F


def add_rms_norm(x, residual, weight=None, eps=None):
    h = x + residual
    return F.rms_norm(h, h.shape[-1:] if weight is None else weight.shape, weight, eps), h


def add_layer_norm(x, residual, weight=None, bias=None, eps=1e-5):
    h = x + residual
    return F.layer_norm(h, h.shape[-1:] if weight is None else weight.shape, weight, bias, eps), h
