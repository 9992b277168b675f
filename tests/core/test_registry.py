"""What `baracuda check` finds in an entry and its hooks, and which ops are public."""

import re
import sys
import types

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.api.core_front import CORE
from baracuda_core.api.pullback import vjp
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.reading import read_entry, read_file
from baracuda_core.catalog.validation import problems_in

ENTRIES = """version: 1
family: mine
defaults: {doc: An op., dtypes: [floats], reference: x, module: mine}
ops:
  shift:
    signature: "x: Tensor, weight: Tensor = None, dim: int = -1"
    traits: {step: 2}
    skus: [{backend: [numpy, kernel], planner: plan, in_place: x}]
    gradient: gradient
    batch: {axes: "x: ... rows _; weight: rows _", along: dim}
  centre:
    signature: "x: Tensor, dim: int = -1"
    formula: x - mean(x)
    row: dim
    result: float
    promotes: [x]
    checks: {x.ndim > 0: "'x' is {x.shape}"}
    domain: {x: [0, 1]}
  cosine:
    signature: "x: Tensor, y: Tensor, weight: Tensor = None"
    type_checks: {x.dtype == y.dtype: "'y' is {y.dtype}"}
    composite: |
      z = y if weight is None else y * weight
      sum(x * z, -1) * rsqrt(sum(x * x, -1) * sum(z * z, -1))
"""
HOOKS = """
from typing import Any
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op

def infer(op: Op, x: Spec, weight: Spec | None, dim: int = 0): ...
def plan(x: Ref, output: Ref, *, step: int, wraps: bool = False): ...
def gradient(grad: Value, x_spec: Spec): ...
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    def write(old="", new=""):
        assert old in ENTRIES + HOOKS
        module = types.ModuleType("mine")
        exec(HOOKS.replace(old, new), vars(module))
        monkeypatch.setitem(sys.modules, "baracuda_core.families.mine", module)
        (path := tmp_path / "mine.yaml").write_text(ENTRIES.replace(old, new))
        return path

    return write


def loaded(path, name):
    return Op(name, "mine", read_entry(path, read_file(path), name), path)


def test_sound_entries_pass(written):
    assert problems_in([written()]) == (3, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "result: float",
            "traits: {reslt: float}",
            "centre: traits: .*'reslt'; did you mean result",
        ),
        ("result: float", "reslt: float", "centre: reslt: .*did you mean result"),
        ("result: float", "result: flaot", "centre: result.*'float'"),
        ("{step: 2}", "{step: 2, warps: true}", "shift: traits: .*'warps'; did you mean wraps"),
        ("{step: 2}", "{stepp: 2}", "shift: .*traits: mine:plan needs 'step', not 'stepp'"),
        ("{step: 2}", "{step: '2'}", "shift: .*traits: step: .*integer"),
        ("{step: 2}", "{step: 2, wraps: 1}", "shift: .*traits: wraps: .*boolean"),
        ("{step: 2}", "{step: 2}\n    result: float", "shift: result: only a formula"),
        ("planner: plan", "planner: paln", "shift: skus: .*did you mean plan"),
        ("in_place: x", "in_place: xx", "shift: skus: in_place: 'xx'.*did you mean x"),
        ("weight: Spec | None", "wieght: Spec", "shift: infer: .*'wieght'.*did you mean weight"),
        ("dim: int = 0", "dimm: int = 0", "shift: infer: .*'dimm'.*did you mean dim"),
        ("x_spec:", "x_sepc:", "shift: gradient: .*'x_sepc'.*did you mean x_spec"),
        ("x_spec: Spec", "grad_x: Any = None", "shift: gradient: .*'grad_x'.*did you mean grad"),
        ("x: Spec,", "x,", "shift: infer: .*'x' needs its type"),
        ("op: Op,", "op: Any,", "shift: infer: .*'op' needs its type"),
        ("x: Spec,", "x: Ref,", "shift: infer: .*'x' may be a Spec"),
        ("Spec | None", "Spec", "shift: infer: .*'weight' may be a NoneType"),
        ("dim: int = 0", "dim: str = 0", "shift: infer: .*'dim' may be a int"),
        ("weight: rows", "wieght: rows", "shift: batch: 'wieght'.*did you mean weight"),
        ("weight: rows", "weight: rwos", "shift: batch: the axis 'rwos'.*did you mean rows"),
        ("along: dim", "along: dimm", "shift: batch: 'dimm'.*did you mean dim"),
        ("along: dim", "when: wieght is None", "shift: batch: 'wieght'"),
        ("along: dim", "totals: summ", "shift: batch: totals: 'summ'.*did you mean sum"),
        ("row: dim", "row: dims", "centre: row: 'dims'.*did you mean dim"),
        ("promotes: [x]", "promotes: [xx]", "centre: promotes: 'xx'"),
        ("domain: {x", "domain: {xx", "centre: domain: 'xx'"),
        ("x.ndim > 0", "xx.ndim > 0", "centre: checks: 'xx'"),
        ("x.ndim > 0", "x.ndims > 0", "centre: checks: 'ndims'.*did you mean ndim"),
        ("{x.shape}", "{x.shpe}", "centre: checks: 'shpe'.*did you mean shape"),
        ("rsqrt(", "rsqtr(", "cosine: composite: .*did you mean rsqrt"),
        ("y * weight", "y * wieght", "cosine: composite: 'wieght' is not known"),
    ],
)
def test_check_names_the_file_the_entry_and_the_field(written, old, new, message):
    assert re.search(rf"mine\.yaml: {message}", "\n".join(problems_in([written(old, new)])[1]))


@pytest.mark.parametrize("traits", ["{step: 2, warps: true}", "{step: two}", "{stepp: 2}"])
def test_an_entry_with_a_bad_trait_does_not_load(written, traits):
    with pytest.raises(bc.RegistryError, match=r"shift: .*traits"):
        loaded(written("{step: 2}", traits), "shift")


def test_a_composite_as_text(written):
    op = loaded(written(), "cosine")
    x, y, weight = (torch.randn(s).double().requires_grad_() for s in ((3, 5), (3, 5), (5,)))
    wanted, dz = torch.cosine_similarity(x, y * weight, -1), torch.randn(3).double()
    made, pullback = vjp(CORE, op, [t.detach() for t in (x, y, weight)], None)
    expected = wanted, *torch.autograd.grad(wanted, (x, y, weight), dz)
    for ours, theirs in zip((made, *pullback(dz)), expected, strict=True):
        torch.testing.assert_close(torch.from_dlpack(ours), theirs)
    with pytest.raises(TypeError, match="cosine: 'y' is float32"):
        CORE.call(op, [x.detach(), y.detach().float(), None], None, None)


def test_internal_ops_are_not_public():
    import baracuda_jax as bj

    x, internal = np.ones(3, "f"), [op.name for op in catalog.all_ops(True) if op.entry.serves]
    for module in (bc.ops, bt, bj):
        assert set(internal).isdisjoint(dir(module))
        assert not any(hasattr(module, name) for name in internal)
    for name in ("stop_gradient", "stop_gradien"):
        assert "did you mean stop_gradient" not in bc.can_implement(name, x).reason
        for call in (bc.plan, bc.vjp):
            with pytest.raises(ValueError, match="there is no op named"):
                call(name, x)
    with pytest.raises(AttributeError, match="stop_gradient"):
        bc.fuse(lambda x: x.stop_gradient())(x)
