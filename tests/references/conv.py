"""Windows along a line, as PyTorch's on an image of height 1."""

import torch.nn.functional as F


def unfold1d(input, kernel_size, dilation=1, padding=0, stride=1):
    return F.unfold(input.unsqueeze(-2), (1, kernel_size), (1, dilation), (0, padding), (1, stride))


def fold1d(input, output_size, kernel_size, dilation=1, padding=0, stride=1):
    windows = (1, kernel_size), (1, dilation), (0, padding), (1, stride)
    return F.fold(input, (1, output_size), *windows).squeeze(-2)
