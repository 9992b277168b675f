"""Every op of the registry under each framework's transforms, against its reference.

By default every op meets the transforms that compile nothing, and a seeded share of them meets each
of the others. `--full` and `--ops` give every op every transform, on more of its samples.
"""

import random
import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
from baracuda_core import _native, catalog
from baracuda_core.base import dtypes
from baracuda_core.planning import call_text
from baracuda_core.planning.blueprint import Blueprint
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.sharding import Splits
from baracuda_torch.tensors import spec_of
from conformance import runners, transformed
from conformance.check import _run_reference, check, with_key
from conformance.second_order import Curvature
from conformance.transformed import Recording, Subject
from test_conformance import pytest_generate_tests, samples_of, typical, usual_dtype  # noqa: F401

DEVICES = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
MANUAL = (Path(__file__).parents[1] / "docs" / "frameworks.md").read_text()
MOST_SAMPLES = 4  # of an entry's own, and as many of its OpInfo's
ALWAYS = ("rms_norm", "cross_entropy", "linear", "batch_norm", "scaled_dot_product_attention")


@pytest.fixture
def full(request):
    return request.config.getoption("--full") or request.config.getoption("--ops")


@pytest.fixture
def one_in(op, full, request):
    """Skips all but a share of the ops, which differs from test to test."""

    def select(count):
        drawn = random.Random(f"{request.function.__name__} {op.name}").randrange(count)
        if drawn and not full and op.name not in ALWAYS:
            pytest.skip("with --full")

    return select


def chosen(op, full, dtype=None):
    dtype = dtype or usual_dtype(op)
    if not full:
        return typical(op, dtype)
    own, theirs = samples_of(op, dtype)
    few = random.Random(op.name).sample(theirs, min(len(theirs), MOST_SAMPLES))
    return [s for s in own[:MOST_SAMPLES] + few if not s.kwargs.get("inplace")]


def mappings(op, sample, full):
    """Every tensor, then the first, then each of a few others."""
    count = len(Subject(op, with_key(op, sample)).tensors)
    alone = [(i,) for i in range(min(count, 3 if full else 1))]
    return list(dict.fromkeys([tuple(range(count)), *alone])) if count else []


@DEVICES
def test_torch_vmap(op, device, full):
    for sample in chosen(op, full):
        for mapped in mappings(op, sample, full):
            check(op, sample, partial(transformed.torch_vmap, mapped=mapped), device)


@DEVICES
def test_jax_vmap(op, device, one_in, full):
    one_in(8)
    for sample in chosen(op, False):
        for mapped in mappings(op, sample, False):
            check(op, sample, partial(transformed.jax_vmap, mapped=mapped), device)


def test_vmap_is_no_loop_where_there_are_batch_axes(op):
    def is_one_call(subject, mapped):
        tensors, axes = subject.stacked(mapped)
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(jax.vmap(subject.in_jax, axes))(*map(runners._numpy, tensors))
        return "scan[" not in str(traced)

    if not op.entry.all_batches():
        pytest.skip("it has none")
    every = [with_key(op, s) for found in samples_of(op, usual_dtype(op)) for s in found]
    pure = [s for s in every if not (subject := Subject(op, s)).draws and not subject.written]
    if not pure:
        pytest.skip("each sample draws or mutates")
    assert any(is_one_call(Subject(op, s), m) for s in pure for m in mappings(op, s, True))


def splittings(op, sample):
    """Shardings along each batch axis that the host's devices can share evenly."""
    subject = Subject(op, with_key(op, sample))
    values = [*subject.keywords([*map(spec_of, subject.tensors)], "cpu").values()]
    if not subject.draws:  # the key is then dropped before the call is traced
        values = [None if "Generator" in p.types else v for p, v in zip(op.parameters, values)]
    splits, devices = Splits(op, flatten_arguments(op, values)), jax.devices("cpu")
    for label, length in splits.lengths.items():
        if count := next((n for n in range(2, len(devices) + 1) if length % n == 0), None):
            mesh = Mesh(np.array(devices[:count]), ("x",))
            specs = [["x" if n == label else None for n in own] for own in splits.operands]
            specs += [[]] * (len(subject.tensors) - len(specs))
            yield subject, [NamedSharding(mesh, PartitionSpec(*spec)) for spec in specs]


def test_sharded_batches_are_not_gathered(op, one_in, full):
    one_in(6)
    found = [(s, *way) for s in chosen(op, True) for way in splittings(op, s)]
    if not found:
        pytest.skip("no batch axis can be shared evenly")
    for sample, subject, shardings in found[: 5 if full else 1]:
        check(op, sample, partial(transformed.sharded, shardings=shardings))
        with jax.enable_x64(True):
            arrays = [place() for place in transformed.placed(subject, shardings)]
            text = jax.jit(subject.in_jax).lower(*arrays).compile().as_text()
        assert "all-gather" not in text or op.entry.view, (str(sample), shardings)


@DEVICES
def test_scan_and_checkpoint_in_jax(op, device, one_in):
    one_in(16)
    for sample in chosen(op, False):
        check(op, sample, transformed.scanned, device)


@DEVICES
def test_checkpoint_in_torch(op, device):
    for sample in chosen(op, False) if op.differentiable else pytest.skip("it has no gradient"):
        check(op, sample, transformed.checkpointed, device)


@contextmanager
def refusing_only_as_listed(op):
    try:
        yield
    except bc.UnsupportedError as error:
        section = MANUAL.partition("## Derivatives")[2].partition("\n## ")[0]
        reasons = "no second derivative", *["no gradient for"] * bool(op.entry.stored)
        if not any(x in str(error) for x in reasons) or f"`{op.name}`" not in section:
            raise


def curvatures(op, full):
    if not op.differentiable:
        pytest.skip("it has no gradient")
    real = next(d for d in (dtypes.float64, usual_dtype(op)) if d in op.dtypes)
    for dtype in (real, *[dtypes.complex128] * (dtypes.complex128 in op.dtypes)):
        for sample in chosen(op, full and dtype is real, dtype):
            if op.name == "cosine_similarity" and sample.kwargs.get("eps", 0) > 1:
                continue  # where it clamps, PyTorch's second derivative is not that of its first
            if Subject(op, with_key(op, sample)).sources and (found := Curvature(op, sample)).c:
                yield found


@DEVICES
def test_second_derivatives_in_torch(op, device, full):
    for curvature in curvatures(op, full):
        with refusing_only_as_listed(op):
            curvature.check_torch(device)


@DEVICES
def test_second_derivatives_in_jax(op, device, one_in):
    one_in(10)
    if op.entry.canonical:
        pytest.skip("its canonical form is written in PyTorch")
    for curvature in curvatures(op, False):
        with refusing_only_as_listed(op):
            curvature.check_jax(device)


@DEVICES
def test_dynamic_shapes(op, device, one_in):
    one_in(30)
    for sample in chosen(op, False):
        check(op, sample, transformed.dynamic, device)


@DEVICES
def test_export(op, device, one_in):
    one_in(30)
    for sample in chosen(op, False):
        check(op, sample, transformed.exported, device)


def library_calls(op, device):
    """The op's own call, and those of the backward ops that serve it."""
    subject = Subject(op, with_key(op, *chosen(op, False)), device)
    tensors = [runners.moved(tensor, device) for tensor in subject.tensors]
    with Recording() as recording:
        subject.in_torch(*tensors)
        sources = [tensors[i].requires_grad_() for i in subject.sources]
        if live := [y for y in subject.in_torch(*tensors)[0] if y.requires_grad]:
            torch.autograd.grad(live, sources, [*map(torch.ones_like, live)], allow_unused=True)
    for function, args in recording.calls.items():
        called = catalog.find(function._opname.removesuffix("_"))
        if called is op:
            flat = (
                flatten_arguments(op, call_text.read(args[2], *args[:2])[0])
                if len(args) == 3
                else None
            )
            for i in runners.differentiated(op, flat) if flat else ():
                args[0][i].requires_grad_()
        traced = op.entry.functions and called.name == "fused"
        if called is op or traced or op.name in called.entry.serves:
            yield function, args


@DEVICES
def test_opcheck_of_schemas_and_fakes(op, device):
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    calls = list(library_calls(op, device))
    assert calls or op.entry.view
    for function, args in calls:
        # The check of the schema compares arguments by allclose, which has no FP8.
        has_fp8 = any("float8" in str(getattr(x, "dtype", "")) for x in tree_leaves(args))
        torch.library.opcheck(function, args, test_utils=checks[has_fp8:])


@DEVICES
def test_opcheck_of_tracing(op, device, one_in):
    one_in(30)
    if op.name == "moe_topk_routing":
        pytest.skip("opcheck adds the results up in the dtype of the first, here an integer")
    if op.name in ("empty", "empty_like"):
        pytest.skip("opcheck compares the values of two runs")
    for function, args in library_calls(op, device):
        torch.library.opcheck(function, args, test_utils="test_aot_dispatch_dynamic")


@contextmanager
def autocasting(kind):
    """torch.autocast would turn itself off for want of a GPU, which fake tensors do not need."""
    before = torch.get_autocast_dtype(kind)
    torch.set_autocast_enabled(kind, True)
    torch.set_autocast_dtype(kind, torch.bfloat16)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, False)
        torch.set_autocast_dtype(kind, before)
        torch.clear_autocast_cache()


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_autocast_gives_pytorchs_dtypes(op, kind):
    named = re.fullmatch(r"torch\.[\w.]+", op.entry.reference)
    if not named or dtypes.float32 not in op.dtypes or op.of_type("device"):
        pytest.skip("PyTorch has no such op")
    (sample,), compared = typical(op, dtypes.float32), 0
    for dtype in (torch.float32, torch.bfloat16):
        narrow = with_key(op, sample).map(
            lambda t, d=dtype: t.to(d) if t.dtype == torch.float32 else t
        )
        subject = Subject(op, with_key(op, sample), kind)
        with FakeTensorMode(), autocasting(kind):
            fake = narrow.map(lambda t: torch.empty(t.shape, dtype=t.dtype, device=kind))
            try:
                expected = [y.dtype for y in _run_reference(op, fake)]
            except Exception:  # it needs data or a GPU
                continue
            if dtype is torch.bfloat16 and dtypes.bfloat16 not in op.dtypes and dtype in expected:
                continue
            try:
                outputs, _ = subject.in_torch(*runners.flat_arguments(op, fake).tensors)
            except bc.ArgumentTypeError:
                assert dtype is torch.bfloat16 and kind not in op.entry.autocast
                continue
        assert [y.dtype for y in outputs] == expected, dtype
        compared += 1
    if not compared:
        pytest.skip("the reference cannot run on fake tensors")


@DEVICES
def test_deterministic_algorithms(op, device, monkeypatch):
    (sample,), planned, program = chosen(op, False), [], Blueprint.program
    subject = Subject(op, with_key(op, sample), device)
    monkeypatch.setattr(Blueprint, "program", lambda self: planned.append(self) or program(self))
    _native.clear_plans()
    torch.use_deterministic_algorithms(True)
    try:
        subject.in_torch(*(runners.moved(tensor, device) for tensor in subject.tensors))
        check(op, sample, runners.pytorch, device)
    except bc.UnsupportedError as error:
        if "not deterministic" not in str(error) or f"`{op.name}`" not in MANUAL:
            raise
    finally:
        torch.use_deterministic_algorithms(False)
    for blueprint in planned:
        assert blueprint.builder.prefer.deterministic or blueprint.call.op.formula
        assert all(sku.entry.deterministic for sku, _ in blueprint.assembly.chosen)
