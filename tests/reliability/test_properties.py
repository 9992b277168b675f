"""Every op equals its reference for any dtype, sizes, attributes, strides and offsets.

By default each op gets a few examples on the CPU, and one op of each family on a GPU and in the
simulator. `--full` gives each many, everywhere. `--hypothesis-seed` picks other examples.
"""

import re
import traceback
import zlib

import pytest
import torch
from hypothesis import HealthCheck, Phase, assume, given, reject, seed, settings

import baracuda_core as bc
from baracuda_core import catalog
from conformance import runners
from conformance.check import _run_reference, check
from conformance.samples import is_skipped, named_arguments
from reliability.exclusions import is_excluded
from reliability.variations import calls

EXAMPLES = {"cpu": (4, 40), "simulator": (3, 10), "cuda": (4, 10)}  # by default, and with --full


def pytest_generate_tests(metafunc):
    chosen = set(filter(None, (metafunc.config.getoption("--ops") or "").split(",")))
    ops = [op for op in catalog.all_ops() if not chosen or chosen & {op.name, op.family}]
    few = {op.family: op for op in reversed(ops) if "kernel" in op.backends}.values()
    compiled = ops if metafunc.config.getoption("--full") else few
    cases = [(op, "cpu") for op in ops] + [(op, "simulator") for op in compiled]
    cases += [pytest.param(op, "cuda", marks=pytest.mark.gpu) for op in compiled]
    metafunc.parametrize(("op", "backend"), cases, ids=lambda x: getattr(x, "name", x))


def reference_in_its_own_dtype(op, sample, device):
    sample = sample.map(torch.clone)
    flat = runners.flat_arguments(op, sample)
    sources = [flat.tensors[i].requires_grad_() for i in runners.differentiated(op, flat)]
    outputs = _run_reference(op, sample)

    def pullback(cotangents):
        pairs = [
            p for p in zip(filter(runners.is_inexact, outputs), cotangents) if p[0].requires_grad
        ]
        ys, cotangents = zip(*pairs)
        return torch.autograd.grad(ys, sources, cotangents, materialize_grads=True)

    return runners.Outcome([y.detach() for y in outputs], flat.tensors, pullback)


def is_ill_conditioned(op, sample):
    """PyTorch, in the sample's dtype, then misses the tolerance too."""
    try:
        check(op, sample, reference_in_its_own_dtype)
    except AssertionError as error:
        return "not close" in str(error)
    except (RuntimeError, NotImplementedError):
        pass
    return False


class OurError(Exception):
    """Tells what the op raised from what its reference did."""


def _marked(function):
    def marked(*arguments):
        try:
            return function(*arguments)
        except Exception as error:
            raise OurError(str(error)) from error

    return marked


def _runner(op, sample, device):
    outcome = _marked(runners.core)(op, sample, device)
    return outcome._replace(pullback=_marked(outcome.pullback))


def _is_fair_refusal(op, error):
    """PyTorch's functions check their arguments, and references written for the tests do not."""
    refusal = bc.ArgumentTypeError | bc.ArgumentValueError | bc.OutOfRangeError
    inner = str(error).split(": ")[1:2]
    blames_inner_op = set(inner) & set(catalog.names()) and "convert it to one of" in str(error)
    strict = re.fullmatch(r"torch\.[\w.]+", op.entry.reference)
    return isinstance(error, refusal) and not strict and not blames_inner_op


def holds(op, dtype, sample, device):
    named = named_arguments(op, sample)
    assume(not is_skipped(op, sample, dtype) and not is_excluded(op, dtype, sample, named))
    try:
        check(op, sample, _runner, device)
    except OurError as error:
        assume(not _is_fair_refusal(op, error.__cause__))
        raise
    except AssertionError as error:
        ours = "conformance" in traceback.extract_tb(error.__traceback__)[-1].filename
        differs = "not close" in str(error) or "not equal" in str(error)
        assume((ours or differs) and not (differs and is_ill_conditioned(op, sample)))
        raise
    except Exception:
        reject()  # by the reference


def test_property(op, backend, device, request):
    full, chosen = (request.config.getoption(name) for name in ("--full", "--hypothesis-seed"))

    @seed(zlib.crc32(f"{op.name} {backend} {chosen}".encode()))
    @settings(
        max_examples=EXAMPLES[backend][full],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        # Each step of shrinking would compile kernels.
        phases=[Phase.generate, *[Phase.shrink] * (backend == "cpu")],
    )
    @given(calls(op))
    def run(drawn):
        holds(op, *drawn, device)

    run()
