"""Products and convolutions in CUDA graphs, and from many threads at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest
import torch
import torch.nn.functional as F

import baracuda_torch as bt
from references import gemm as reference

pytestmark = pytest.mark.gpu


def conv_gradients(module, x, w):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = module.conv2d(x, w, padding=1)
    gradients = torch.autograd.grad(y, (x, w), torch.ones_like(y))
    # cuDNN's transforms leave 1e-4 beside each whole number; a term lost or doubled moves it by 1.
    return torch.cat([gradient.flatten() for gradient in gradients]).round()


def scaled(function, a, b, bias):
    a, b, scale = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T, 2 ** bias[0].float()
    return function(a, b, scale, "TensorWise", scale, "TensorWise", bias=bias)


def sparse(module, x, w):
    return module.sparse24_gemm(x, *module.sparse24_compress(w))


CONVOLVED = [(4, 32, 20, 20), (32, 32, 3, 3), (32,)]
# Ours, the reference, and the operands' shapes. The long sums are split, and so use workspace.
CASES = {
    "matmul": (bt.matmul, torch.matmul, [(32, 32768), (32768, 48)]),
    "linear": (bt.linear, F.linear, [(32, 32768), (48, 32768), (48,)]),
    "baddbmm": (bt.baddbmm, torch.baddbmm, [(3, 64, 48), (3, 64, 512), (3, 512, 48)]),
    "scaled_mm": (
        partial(scaled, bt.scaled_mm),
        partial(scaled, reference.scaled_mm),
        [(64, 128), (48, 128), (48,)],
    ),
    "sparse24_gemm": (partial(sparse, bt), partial(sparse, reference), [(512, 256), (128, 256)]),
    "conv2d": (bt.conv2d, F.conv2d, CONVOLVED),
    "conv_transpose2d": (bt.conv_transpose2d, F.conv_transpose2d, CONVOLVED),
    "conv2d gradients": (partial(conv_gradients, bt), partial(conv_gradients, F), CONVOLVED[:2]),
}
each_case = pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES.values(), ids=CASES)


def operands(shapes):
    """Of -1, 0 and 1, so that the sums are exact in any order."""
    return [torch.randint(-1, 2, shape, device="cuda").bfloat16() for shape in shapes]


def expected(theirs, given):
    return theirs(*(x.cpu().float() for x in given)).bfloat16().cuda()


@each_case
def test_capture(ours, theirs, shapes):
    given, graph = operands(shapes), torch.cuda.CUDAGraph()
    ours(*given)
    with torch.cuda.graph(graph):
        result = ours(*given)
    for _ in range(2):
        for old, new in zip(given, operands(shapes)):
            old.copy_(new)
        graph.replay()
        torch.testing.assert_close(result, expected(theirs, given))


@each_case
def test_eight_threads_on_eight_streams(ours, theirs, shapes):
    inputs, start = [operands(shapes) for _ in range(8)], Barrier(8)
    torch.cuda.synchronize()

    def repeats(given):
        with torch.cuda.stream(torch.cuda.Stream()):
            start.wait()
            return torch.stack([ours(*given) for _ in range(10)]).cpu()

    with ThreadPoolExecutor(8) as pool:
        for given, results in zip(inputs, pool.map(repeats, inputs)):
            torch.testing.assert_close(results, expected(theirs, given).cpu().expand_as(results))
