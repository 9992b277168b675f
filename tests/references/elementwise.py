import torch

from conformance.samples import call


def astype_samples(t, dtype):
    x = t(5, 67)
    if dtype.is_floating_point and dtype.itemsize > 1:
        x = x * 20
    yield call(x, torch.float32 if dtype != torch.float32 else torch.bfloat16)
    for target in (torch.bool, torch.int16, torch.int64, torch.float16, torch.complex128):
        yield call(x, target)
