"""Workloads of the gemm family."""

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("matmul bf16 8192^3", "gemm", 0.97)
def matmul() -> Case:
    inputs = randn(8192, 8192), randn(8192, 8192)
    return Case(inputs, bt.matmul, {"torch eager": torch.matmul}, compiles=False)


@workload("linear bf16 1x4096 to 14336", "gemm", 0.98)
def matvec() -> Case:
    inputs = randn(1, 4096), randn(14336, 4096)
    return Case(inputs, bt.linear, {"torch eager": F.linear}, compiles=False)
