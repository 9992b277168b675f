"""A user's folder of YAML and CUDA source, from every front and the command line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.cli import app

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "squash"
# Every field of version 1. Later releases must read this text as it is.
VERSION_1 = """
version: 1
name: my_picks
doc: Picked entries of each row, scaled, and how many are positive.
signature: "x: T[..., n], at: int64[k], on: float32[], step: int = 1, flip: bool = False"
outputs: "out: T[..., k], p: int32[...]"
dtypes: f32, f64
source: picks.cu
forward: &launch
  kernel: mine::pick<T, flip>
  grid: [batch, ceil_div(k, 32)]
  block: 32
  shared_bytes: 0
  zeroed: p
  arguments: out, p, x, at, on, int32(n), k, step
backward:
  <<: *launch
  kernel: mine::unpick<T, flip>
  zeroed: [grad_x, grad_on]
  arguments: [grad_x, grad_on, grad_out, out, at, on, n, k, step]
reference: |
  picked = index_select(x, -1, at) * on * step
  out = -picked if flip else picked
  out, sum(0 < out, -1)
samples:
  - {batch: 2, n: 9, k: 40, flip: true, step: 3}
  - {n: 3}
domain:
  at: [0, n - 1]
  on: [0.5, 2]
tolerance: {rtol: 1e-5, atol: 1E-4}
"""
PICKS = """namespace mine {
template <class T, bool Flip>
__global__ void pick(T* out, int* p, const T* __restrict__ x, const long* at, const float* on,
                     int n, size_t k, long long step) {
  size_t row = blockIdx.x, j = blockIdx.y * warpSize + threadIdx.x;
  if (j >= k) return;
  T value = out[row * k + j] = x[row * n + at[j]] * *on * (Flip ? -step : step);
  if (value > 0) atomicAdd(p + row, 1);
}
template <class T, bool Flip>
__global__ void unpick(T* dx, float* don, const T* dy, const T* y, const long* at, const float* on,
                       long n, long k, long step) {
  long row = blockIdx.x, j = blockIdx.y * 32 + threadIdx.x;
  if (j >= k) return;
  atomicAdd(dx + row * n + at[j], dy[row * k + j] * *on * (Flip ? -step : step));
  atomicAdd(don, dy[row * k + j] * y[row * k + j] / *on);
}
}"""


def squash(x, eps=1e-6):
    q = (x * x).sum(-1, keepdim=True)
    return x * q / ((1 + q) * (q + eps).sqrt())


def expected(x, dy):
    x = x.detach().cpu().double().requires_grad_()
    y = squash(x)
    return y.detach(), torch.autograd.grad(y, x, dy.cpu().double())[0]


def close(actual, wanted):
    for ours, theirs in zip(actual, wanted, strict=True):
        ours = torch.from_dlpack(ours.detach() if torch.is_tensor(ours) else ours).cpu()
        torch.testing.assert_close(ours, theirs.to(ours.dtype))


def run(*arguments, code=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture(autouse=True)
def example():
    assert bc.load_ops(EXAMPLE) == ["my_squash"]


@pytest.fixture
def copy(tmp_path):
    """Edits a float32 copy of the example, named my_copy."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "my ops")

    def edit(name, old, new):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))
        return folder

    edit("op.yaml", "[floats]", "[f32]")
    edit("op.yaml", "my_squash", "my_copy")
    return edit


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_core(device, dtype):
    x, dy = (torch.randn(70, 3, 2, dtype=dtype, device=device).permute(2, 1, 0) for _ in range(2))
    y, pullback = bc.vjp("my_squash", x)
    close([y, *pullback(dy)], expected(x, dy))
    assert bc.ops.my_squash(x[:0]).shape == (0, 3, 70)
    assert "my_squash" in dir(bc.ops)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pytorch_compiled_and_mapped(device):
    compiled = torch.compile(bt.my_squash, fullgraph=True, dynamic=True, backend="aot_eager")
    for function in (bt.my_squash, compiled, torch.vmap(bt.my_squash)):
        for shape in ((4, 50), (3, 7)):
            x, dy = torch.randn(shape, device=device, requires_grad=True), torch.randn(shape)
            y = function(x)
            close([y, *torch.autograd.grad(y, x, dy.to(device))], expected(x, dy))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_jax(device):
    import jax

    import baracuda_jax as bj

    def both(x, dy):
        y, pullback = jax.vjp(bj.my_squash, x)
        return y, *pullback(dy)

    x, dy = torch.randn(2, 4, 50)
    with jax.default_device(jax.devices("cpu" if device == "cpu" else "gpu")[0]):
        for function in (both, jax.jit(both), jax.vmap(both)):
            made = function(*(jax.numpy.asarray(t.numpy()) for t in (x, dy)))
            close(map(np.array, made), expected(x, dy))


@pytest.mark.gpu
def test_cupy():
    import cupy

    import baracuda_cupy as bcp

    x, dy = torch.randn(2, 4, 50)
    y, pullback = bcp.vjp("my_squash", cupy.asarray(x.numpy()))
    close([y.get(), pullback(cupy.asarray(dy.numpy()))[0].get()], expected(x, dy))
    assert isinstance(bcp.my_squash(y), cupy.ndarray)


def test_the_manuals_op_takes_its_gradients_from_its_reference(device, tmp_path):
    page = (ROOT / "docs" / "your-own-kernel.md").read_text()
    for language, name in (("yaml", "op.yml"), ("cuda", "scale.cu")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1])
    bc.load_ops(str(tmp_path))
    x, weight = (torch.randn(s, device=device).double().requires_grad_() for s in ((2, 3), (3,)))
    torch.testing.assert_close(bt.my_scale(x, weight, 2), x * weight + 2)
    assert torch.autograd.gradcheck(bt.my_scale, (x, weight, 0.5))
    with pytest.raises(
        ValueError, match=r"my_scale: 'weight' has shape \(2,\), but T\[n\] is \(3,"
    ):
        bt.my_scale(x, weight[:2])
    with pytest.raises(TypeError, match="'weight' has dtype float32; convert it to float64"):
        bt.my_scale(x, weight.float())


def test_every_field_of_version_1(device, tmp_path):
    (tmp_path / "picks.yaml").write_text(VERSION_1)
    (tmp_path / "picks.cu").write_text(PICKS)
    assert "0 problems" in run("check", tmp_path, "--arch", "sm_80")
    bc.load_ops(tmp_path / "picks.yaml")
    x = torch.tensor([[1.0, -2, 3]], device=device, requires_grad=True)
    at, on = torch.tensor([2, 1, 1], device=device), torch.tensor(0.5, device=device)
    made = bt.my_picks(x, at, on, step=4, flip=True)
    assert (made.out.tolist(), made.p.tolist()) == ([[-6, 4, 4]], [2])
    assert torch.autograd.grad(made.out.sum(), x)[0].tolist() == [[0, -4, -2]]


@pytest.mark.parametrize("where", ["here", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_command_line(where):
    report = run("check", EXAMPLE, "--arch", "sm_90a")
    assert "compiles for sm_90a" in report
    assert report.count("results and gradients match in 3 samples") == 4
    assert "my_squash" in run("--load", EXAMPLE, "list", "--family", "custom")
    assert "my_squash(x: Tensor, eps: float = 1e-06)" in run("show", "my_squash")
    assert "::squash<bf16> grid (8," in run("explain", "my_squash", "bf16[8,64]", "--arch", "sm_80")
    assert bc.preload("my_squash", dtypes=["f16"], arch="sm_90a").kernels == 2


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("squash.cu", "s * bc::widen(x", "s * bc::widn(x", r"my ops/squash\.cu\(19\): error"),
        ("squash.cu", "(s * bc::widen(x", "(q * bc::widen(x", r"y differs .* at \[0, 0\]"),
        ("squash.cu", "2 * slope", "slope", "grad_x differs"),
        ("squash.cu", "long long n, Wide", "int n, Wide", r"for an int, write int32\(n\)"),
        ("op.yaml", "[y, x, n, eps]", "[y, x, n]", "arguments has 3 entries"),
        ("op.yaml", "block: 128", "block: 2048", "its block is"),
        ("op.yaml", "squash<T>", "squish<T>", "squish"),
        ("op.yaml", "  x * q /", "  q /", r"reference: it gives y the shape \(5, 1\)"),
        ("op.yaml", "keepdim=", "keep=", "reference: .*'keep'"),
    ],
)
def test_check_finds_a_wrong_kernel(copy, name, old, new, message):
    assert re.search(message, run("check", copy(name, old, new), "--arch", "sm_80", code=1))


def test_check_with_no_gpu_finds_an_overrun(copy, monkeypatch):
    monkeypatch.setattr("baracuda_core.backends.default_device", lambda: "cpu")
    folder = copy("squash.cu", "i < start + n", "i <= start + n")
    assert "outside" in run("check", folder, "--arch", "sm_80", code=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "version: 2 needs a newer Baracuda"),
        ("version: 1\n", "", "write `version: 1`"),
        ("source:", "dtypes: [f16]\nsource:", "line 7: 'dtypes' twice"),
        ("source:", "sauce:", "sauce: Extra"),
        ("squash.cu", "gone.cu", "source: there is no file"),
        ("my_copy", "softmax", "call yours my_softmax"),
        ("my_copy", "My-Op", "lower-case name"),
        ("my_copy", "my_squash", "is also in"),
        ("[f32]", "[]", "dtypes:"),
        ("x: T[..., n]", "x: Tensor", "signature: 'Tensor' is no type"),
        ("x: T[..., n]", "x: f32[..., n]", "must have the dtype T"),
        ("eps: float = 1e-6", "eps: int = 1e-6", "which is no int"),
        ("eps: float", "out: float", "out= has a meaning"),
        ("y: T[..., n]", "y: T[..., m]", "outputs: 'm' is not known"),
        ("y: T[..., n]", "x: T[..., n]", "'x' stands for two things"),
        ("grid: batch", "grid: batch / 2", "forward: 'batch / 2' is no size"),
        ("[y, x, n, eps]", "[x, n, eps]", "must write y"),
        ("[grad_x, grad_y,", "[grad_x, dy,", "backward: 'dy' is not known"),
        ("sqrt(q", "torch.sqrt(q", "reference: .* is not allowed"),
        ("sqrt(q", "open(q", "reference: there is no op named 'open'"),
        ("{batch: 2, n: 1}", "{m: 1}", "samples: 'm' is not known"),
        ("{batch: 2, n: 1}", "{n: -1}", "cannot be negative"),
        ("doc: ", "doc: !!python/name:os.getcwd ", "line 3:"),
        ("  kernel:", "\tkernel:", r"line 9: .*, in '\\tkernel"),
    ],
)
def test_a_faulty_file_names_its_field_and_adds_nothing(copy, old, new, message):
    folder = copy("op.yaml", "source:", "source:")
    (folder / "good.yaml").write_text(
        (folder / "op.yaml").read_text().replace("my_copy", "my_good")
    )
    with pytest.raises(bc.RegistryError, match=rf"op\.yaml: .*{message}"):
        bc.load_ops(copy("op.yaml", old, new))
    assert not hasattr(bc.ops, "my_good")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(copy, encoding):
    folder = copy("squash.cu", "// y", "// é y")
    copy("squash.cu", "using bc::Wide;", '#include "lib/names.cuh"')
    (folder / "lib").mkdir()
    (folder / "lib" / "names.cuh").write_text('#include "wide.cuh"', "utf-8-sig")
    (folder / "lib" / "wide.cuh").write_text("#pragma once\nusing bc::Wide;", "utf-8-sig")
    for name, used in (("op.yaml", encoding), ("squash.cu", "utf-8-sig")):
        (folder / name).write_text((folder / name).read_text(), used, newline="\r\n")
    (folder / "._op.yaml").write_bytes(b"\0\5")
    assert "0 problems" in run("check", folder, "--arch", "sm_80")


def test_an_edit_after_loading_is_refused(copy):
    folder = copy("op.yaml", "my_copy", "my_edited")
    assert bc.load_ops(folder) == bc.load_ops(folder) == ["my_edited"]
    with pytest.raises(bc.RegistryError, match="has changed since it was loaded"):
        bc.load_ops(copy("squash.cu", "2 * slope", "slope"))
    for path, message in ((folder / "no", "does not exist"), (ROOT / "scripts", "holds no")):
        with pytest.raises(bc.RegistryError, match=message):
            bc.load_ops(path)


def test_entry_points(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "acme" / "kernels")
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[baracuda.ops]\nbad = gone.away\nmine = acme.kernels\n")
    code = "import baracuda_core as bc; print(bc.ops.my_squash(bc.asarray([3.0, 0]), 0).numpy())"
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[0.9 0. ]\n", done.stderr
    assert "cannot load the entry point bad = gone.away" in done.stderr


def test_no_built_in_op_takes_a_name_that_is_left_to_users():
    assert not [name for name in catalog.names() if name.startswith(("my_", "x_")) or "__" in name]


SIDE_INPUTS = """
version: 1
name: {name}
signature: "x: T[n], s: float32[], idle: T[n], eps: float = 0.5"
outputs: "y: T[n]"
dtypes: f32
source: none.cu
forward: {{kernel: none, grid: 1, block: 1, arguments: y}}
reference: {reference}
"""


def with_side_inputs(folder, name, reference):
    (folder / "none.cu").touch()
    (folder / "op.yaml").write_text(SIDE_INPUTS.format(name=name, reference=reference))
    bc.load_ops(folder)
    inputs = torch.tensor([1.0, -2, 3]), torch.tensor(0.25), torch.ones(3)
    return getattr(bt, name), [x.requires_grad_() for x in inputs]


def test_every_float_tensor_has_the_gradient_of_the_reference(tmp_path):
    import jax

    import baracuda_jax as bj

    op, inputs = with_side_inputs(tmp_path, "my_sides", "x * s * s + eps")
    wanted = [[1 / 16] * 3, 1.0, [0.0] * 3]
    grads = torch.autograd.grad(op(*inputs).sum(), inputs, materialize_grads=True)
    assert [grad.tolist() for grad in grads] == wanted
    arrays = [x.detach().numpy() for x in inputs]
    _, pullback = bc.vjp("my_sides", *arrays)
    assert [grad.numpy().tolist() for grad in pullback(np.ones(3, "f"))] == wanted
    with jax.default_device(jax.devices("cpu")[0]):
        arrays = [*map(jax.numpy.asarray, arrays)]
        grads = jax.grad(lambda *a: bj.my_sides(*a).sum(), (0, 1, 2))(*arrays)
        assert [grad.tolist() for grad in grads] == wanted
        # A `float` parameter takes no tensor, so no gradient can be lost there.
        with pytest.raises(TypeError, match="'eps'"):
            jax.grad(lambda eps: bj.my_sides(*arrays, eps).sum())(0.5)
    with pytest.raises(TypeError, match="'eps'"):
        op(*inputs, inputs[1])


def test_a_reference_with_no_gradient_raises_in_the_backward_pass(tmp_path):
    reference = "a, tau = geqrf(reshape(x, [n, 1])); s * reshape(a, [n])"
    op, (x, s, idle) = with_side_inputs(tmp_path, "my_reflector", reference)
    y = op(x, s, idle)
    with pytest.raises(NotImplementedError, match=r"geqrf: it has no gradient for"):
        y.sum().backward()
    (grad,) = torch.autograd.grad(op(x.detach(), s, idle).sum(), s)
    torch.testing.assert_close(grad, torch.geqrf(x.detach()[:, None])[0].sum())


def test_a_tensor_for_a_scalar_never_loses_its_gradient(tmp_path):
    reference = "r = reshape(x, [1, n]); reshape(addmm(r, r, eye(n), alpha=s), [n])"
    op, (x, s, idle) = with_side_inputs(tmp_path, "my_alpha", reference)
    y = op(x, s, idle)
    try:
        y.sum().backward()
    except NotImplementedError as error:
        assert "no gradient for 'alpha'" in str(error)
    else:
        assert s.grad == x.sum()
