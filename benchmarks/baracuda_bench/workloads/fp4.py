"""A workload of fp4_matmul. Its floor is the time to read the weights."""

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("NVFP4 linear 1x4096 to 14336", "quant")
def _nvfp4() -> Case:
    n, k = 14336, 4096
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
    scales = (448 * torch.rand(n, k // 16, device="cuda")).to(torch.float8_e4m3fn)
    weights = codes, scales, torch.tensor(2.0**-17, device="cuda")
    dense = bt.fp4_dequantize(*weights, dtype=torch.bfloat16)
    return Case(
        (randn(1, k), *weights),
        bt.fp4_matmul,
        {"torch bf16": lambda x, *_: F.linear(x, dense)},
        traffic=codes.nbytes + scales.nbytes,
        compiles=False,
    )
