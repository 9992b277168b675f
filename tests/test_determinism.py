"""Under `deterministic=True`, two runs of each op give the same bits, gradients included.

The simulator runs its blocks and threads backwards the second time. A GPU's order varies only
under load, so there samples are also repeated along their first axis, as they are under `--full`.
"""

import pytest
import torch

import baracuda_core as bc
from baracuda_core import catalog
from baracuda_core.backends.simulator import Simulator
from baracuda_core.base import dtypes
from conformance import runners
from conformance.check import with_key
from conformance.samples import call, index, random_tensor, seed
from test_conformance import pytest_generate_tests as every_op
from test_conformance import typical, usual_dtype

pytestmark = pytest.mark.parametrize(
    "backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
ORDERED = bc.Preference(deterministic=True)
UNORDERED_GRADIENTS = "grid_sample", "roi_align"  # which must refuse
ELEMENTS = {"simulator": 1 << 13, "cuda": 1 << 19}
MOST_REPEATS = 128  # solvers take a batch one matrix at a time


def t(*shape, dtype=torch.float32):
    return random_tensor(dtype, shape)


def wide(n):
    """Bins are summed in float64, whose rounding a narrower result would hide."""
    return t(n, dtype=torch.float64)


# Calls in which about n values meet in a few places, where an op's usual sample has no such thing.
CROWDED = {
    "scatter": lambda n: call(t(5), 0, index(5, n), t(n)),
    "scatter_add": lambda n: call(t(5), 0, index(5, n), t(n)),
    "scatter_reduce": lambda n: call(t(5), 0, index(5, n), t(n), "mean"),
    "index_add": lambda n: call(t(5, 16), 0, index(5, n // 16), t(n // 16, 16)),
    "put": lambda n: call(t(5), index(5, n), t(n)),
    "index_put": lambda n: call(t(5), [index(5, n)], t(n), True),
    "gather": lambda n: call(t(5), 0, index(5, n)),
    "take": lambda n: call(t(5), index(5, n)),
    "index_select": lambda n: call(t(5, 16), 0, index(5, n // 16)),
    "embedding": lambda n: call(index(5, n // 16), t(5, 16)),
    "segment_sum": lambda n: call(t(n), index(5, n), 5),
    "segment_mean": lambda n: call(t(n), index(5, n), 5),
    "bincount": lambda n: call(index(5, n), wide(n)),
    "histogram": lambda n: call(wide(n), 5, weight=wide(n)),
    "histogramdd": lambda n: call(wide(n)[:, None], [3], weight=wide(n)),
}
# Calls in which many blocks share one sum, too large for the simulator's share of CI.
LONG = {
    "sum": lambda n: call(t(n)),
    "cumsum": lambda n: call(t(n), 0),
    "matmul": lambda n: call(t(16, n // 16), t(n // 16, 16)),
    "scaled_dot_product_attention": lambda n: call(
        *(t(1, 4, n // 256, 64, dtype=torch.bfloat16) for _ in range(3)), is_causal=True
    ),
}


def pytest_generate_tests(metafunc):
    if "op" in metafunc.fixturenames:
        every_op(metafunc)


def repeated(sample, times):
    """The tensors that share the first one's leading axis, repeated along it."""
    rows = next((x.shape[0] for x in sample.tensors if x.ndim), None)
    grown = sample.map(lambda x: torch.cat([x] * times) if x.shape[:1] == (rows,) else x)
    return grown._replace(layout=f"{times} times")


def bits_of(op, sample, device, prefer):
    """Of the results, the mutated arguments and the gradients."""
    flat = runners.flat_arguments(op, with_key(op, sample))
    tensors = [runners.moved(tensor, device) for tensor in flat.tensors]
    keywords = dict(zip(op.names, flat.filled(tensors)), prefer=prefer)
    if "device" in keywords:
        keywords["device"] = device
    if op.differentiable and runners.differentiated(op, flat) and not keywords.get("inplace"):
        result, pullback = bc.vjp(op.name, **keywords)
    else:
        result, pullback = getattr(bc.ops, op.name)(**keywords), None
    made = runners.to_torch(result)
    seed(0)
    cotangents = [random_tensor(y.dtype, y.shape).to(device) for y in made if runners.is_inexact(y)]
    if pullback and op.name in UNORDERED_GRADIENTS:
        with pytest.raises(bc.UnsupportedError, match="not deterministic"):
            pullback(*cotangents)
    elif pullback and cotangents:
        made += runners.to_torch(pullback(*cotangents))
    made += runners.to_torch(tensors)
    bc.synchronize()
    return [bc.asarray(x).numpy().tobytes() for x in made]


def differences(op, sample, device, prefer, first):
    """The positions of what a second run changes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulator, "backwards", True)
        second = bits_of(op, sample, device, prefer)
    return [i for i, (a, b) in enumerate(zip(first, second, strict=True)) if a != b]


def check_repeated(op, sample, device, size, elements):
    """`size` is the bytes of the sample's own run. Results that grow faster stay small."""
    largest = max((x.numel() for x in sample.tensors), default=0)
    for times in 2, min(max(elements // max(largest, 1), 3), MOST_REPEATS):
        grown = repeated(sample, times)
        try:
            first = bits_of(op, grown, device, ORDERED)
        except (bc.ArgumentValueError, bc.OutOfRangeError, bc.LinAlgError, bc.UnsupportedError):
            return  # repeating made it no valid call
        assert not differences(op, grown, device, ORDERED, first), grown
        if not size < sum(map(len, first)) <= times * size:
            return


def test_two_runs_agree(op, backend, device, request):
    at_length = backend == "cuda" or request.config.getoption("--full")
    if backend == "simulator" and not op.backends & {"kernel", "composite"}:
        pytest.skip("a library call")
    chosen = [*typical(op, usual_dtype(op))]
    if not op.formula and dtypes.bfloat16 in op.dtypes and dtypes.float32 in op.dtypes:
        chosen += typical(op, dtypes.bfloat16)
    usual = len(chosen)
    seed(0)
    if make := (CROWDED | LONG if at_length else CROWDED).get(op.name):
        chosen.append(make(ELEMENTS[backend]))
    for k, sample in enumerate(chosen):
        first = bits_of(op, sample, device, ORDERED)
        assert not differences(op, sample, device, ORDERED, first), sample
        # Rows that are written in place through repeated indices have no order.
        indexed = op.entry.mutates and not all(map(runners.is_inexact, sample.tensors))
        if at_length and k < usual and not (indexed or op.formula):
            check_repeated(op, sample, device, sum(map(len, first)), ELEMENTS[backend])


@pytest.mark.parametrize("name", CROWDED)
def test_an_unordered_sku_is_found_out(name, backend, device):
    if backend == "cuda" and name not in ("index_add", "embedding"):
        pytest.skip("a GPU may keep one order by chance")
    seed(0)
    op, sample = catalog.find(name), CROWDED[name](ELEMENTS[backend])
    first = bits_of(op, sample, device, None)
    assert any(differences(op, sample, device, None, first) for _ in range(5))
