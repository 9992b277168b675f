"""Calls that the choice among the entries' samples would not make."""

import torch

from conformance.samples import call
from references.packed_samples import gguf_blocks


def rare_samples():
    """For the kernel templates, and the parts of the tile layer, that no sample reaches on a
    full-sized GPU."""
    torch.manual_seed(0)
    yield "softmax", call(torch.randn(2, 65536).bfloat16(), -1)
    rows, experts = torch.randn(640, 128).bfloat16(), torch.randn(2, 256, 128).bfloat16()
    yield "grouped_mm", call(rows, experts.mT, offs=torch.tensor([301, 640]).int())
    rows, experts = torch.randn(8400, 72).bfloat16(), torch.randn(3, 760, 72).bfloat16()
    yield "grouped_mm", call(rows, experts.mT, offs=torch.tensor([3, 4000, 8390]).int())
    yield "linear_activation", call(rows, experts[0], experts[1, :, 0], "gelu")
    yield "gated_mlp", call(rows, experts[0], experts[1], experts[2].T.contiguous())
    yield "mul", call(torch.randn(3, 519).bfloat16(), torch.randn(519).bfloat16())
    index = torch.randint(64, (270, 256))
    yield "scatter_add", call(torch.randn(270, 64), 1, index, torch.randn(270, 256))
    blocks = gguf_blocks("Q4_K", 136, 1024)
    yield "gguf_matmul", call(torch.randn(40, 1024).bfloat16(), blocks, "Q4_K")
    ids, experts = torch.randint(2, (40, 2)), blocks.view(2, 68, -1)
    yield "moe_gemm", call(torch.randn(40, 1024).bfloat16(), experts, ids, format="Q4_K")
    for queries, keys, size in (130, 600, 128), (384, 1024, 64), (130, 200, 256), (20, 40, 512):
        qkv = (
            torch.randn(1, *shape, size).bfloat16() for shape in ((2, queries), *[(1, keys)] * 2)
        )
        yield "flash_attention", call(*qkv)
    for page in 16, 5:
        q, pages = torch.randn(140, 2, 64).bfloat16(), torch.randn(2, 70, page, 1, 64).bfloat16()
        table, lengths = torch.randperm(70)[None], torch.tensor([333])
        yield "paged_attention", call(q, torch.tensor([0, 137]), *pages, table, lengths, True)
    for length, heads in (330, 2), (5, 68):  # more chunks than stages; two consumers
        q, k, v = (torch.randn(1, length, n, 128).bfloat16() / 16 for n in (2, 2, heads))
        g, beta = torch.rand(2, 1, length, heads)
        yield "gated_delta_rule", call(q, k, v, -g, beta)
    x, (B, C) = torch.randn(1, 700, 4, 64).bfloat16(), torch.randn(2, 1, 700, 1, 128).bfloat16()
    yield "ssd_chunk_scan", call(x, torch.rand(1, 700, 4), -torch.rand(4), B, C)
    x, gate_up, down = (
        torch.randn(s).bfloat16() for s in ((400, 136), (3, 272, 136), (3, 136, 136))
    )
    yield "moe_mlp", call(x, gate_up, down, torch.randint(3, (400, 2)), torch.rand(400, 2))
    yield "cumsum", call(torch.randn(8195), 0)
    yield "matmul", call(torch.randint(9, (2, 70, 37)), torch.randint(9, (37, 130)))


def library_samples():
    """For the routines that read the buffers they are handed before they write them."""
    torch.manual_seed(0)
    yield "linalg_eig", call(torch.randn(3, 6, 6))
