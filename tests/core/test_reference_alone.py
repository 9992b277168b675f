"""An op file with a `reference` and no `source` is a fused function."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.api.precompile.rehearsal import DEVICE, Rehearsal
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
FILE = EXAMPLES / "ada_norm" / "op.yaml"
ON_DEVICES = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture(autouse=True)
def example():
    assert bc.load_ops(FILE) == ["my_ada_norm"]


def ada_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:], 1 + scale, shift, 1e-6)


def inputs(device, dtype=torch.float32, rows=(4, 3)):
    return [torch.randn(s).to(device, dtype).requires_grad_() for s in ((*rows, 24), 24, 24)]


def expected(tensors, dy):
    exact = [x.detach().cpu().double().requires_grad_() for x in tensors]
    y = ada_norm(*exact)
    return y.detach(), *torch.autograd.grad(y, exact, dy.cpu().double())


def close(made, wanted):
    for ours, theirs in zip(made, wanted, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.to(ours.dtype))


def edited(folder, name, old, new):
    text = FILE.read_text().replace("my_ada_norm", name)
    (folder / "op.yaml").write_text(text[: text.index(old)] + new)
    return folder


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_results_and_gradients(device, dtype):
    tensors = inputs(device, dtype)
    dy = torch.randn_like(y := bt.my_ada_norm(*tensors))
    close([y, *torch.autograd.grad(y, tensors, dy)], expected(tensors, dy))


@pytest.mark.parametrize("gradient", [False, True])
def test_each_pass_reads_its_rows_in_one_kernel(gradient):
    rehearsal = Rehearsal(AbsentGpu(TYPICAL["sm_90a"]))
    specs = [bc.Spec(s, "bfloat16", device=DEVICE) for s in ((8192, 4096), (4096,), (4096,))]
    rehearsal.rehearse(catalog.find("my_ada_norm"), [*specs, 1e-6], None, gradient)
    templates = [kernel.template for kernel in rehearsal.kernels]
    assert templates.count("row_program") == 1 + gradient
    assert gradient or len(templates) == 1


def test_the_reference_of_a_file_with_a_source_is_fused_too():
    bc.load_ops(EXAMPLES / "squash")
    arguments = "explain my_squash bf16[8,64] --arch sm_80 --backend composite"
    assert CliRunner().invoke(app, arguments.split()).output.count(" grid (") == 1


@ON_DEVICES
def test_pytorch_transforms(device):
    tensors, op = inputs(device), bt.my_ada_norm
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager")
    for function in (compiled, torch.vmap(op, (0, None, None)), bt.fuse(lambda *a: op(*a) * 1)):
        dy = torch.randn_like(y := function(*tensors))
        close([y, *torch.autograd.grad(y, tensors, dy)], expected(tensors, dy))
    assert torch.autograd.gradgradcheck(op, inputs(device, torch.float64, (2,)), fast_mode=True)


@pytest.mark.parametrize("devices", [1, 2])
def test_jax_shards_the_leading_axes(devices):
    import jax

    import baracuda_jax as bj

    @jax.jit
    def both(dy, *arrays):
        y, pullback = jax.vjp(bj.my_ada_norm, *arrays)
        return y, *pullback(dy)

    tensors, dy = inputs("cpu"), torch.randn(4, 3, 24)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:devices], ("batch",))
    rows, whole = (jax.NamedSharding(mesh, jax.P(*names)) for names in (["batch"], []))
    arrays = jax.device_put(
        [x.detach().numpy() for x in (dy, *tensors)], [rows, rows, whole, whole]
    )
    close([torch.tensor(np.array(x)) for x in both(*arrays)], expected(tensors, dy))
    assert "all-gather" not in both.lower(*arrays).compile().as_text()


def test_vmap_keeps_the_meaning_of_an_axis_and_of_batch(tmp_path):
    reference = "reference: (x - mean(x, 0)) * scale / batch + shift"
    bc.load_ops(edited(tmp_path, "my_across", "reference:", reference))
    x, scale, shift = inputs("cpu")
    made = torch.vmap(bt.my_across, (0, None, None))(x, scale, shift)
    torch.testing.assert_close(made, (x - x.mean(1, keepdim=True)) * scale / 3 + shift)


def test_check_runs_the_generated_kernels(tmp_path):
    folder = edited(tmp_path, "my_ramp", "dtypes:", "dtypes: f32\nsamples: [{n: 40}]\n")
    with (folder / "op.yaml").open("a") as file:
        file.write("reference: softmax(x * scale + arange(n) / n, -1) + shift")
    report = CliRunner().invoke(app, ["check", str(folder), "--arch", "sm_80"]).output
    assert "results and gradients match in 1 samples" in report
    assert report.endswith(" 0 problems\n")


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("source: op.yaml", "forward: a file with a `source` needs"),
        ("forward: {kernel: k, grid: 1, block: 1, arguments: y}", "source: a launch needs"),
    ],
)
def test_a_source_and_a_launch_go_together(tmp_path, field, message):
    with pytest.raises(bc.RegistryError, match=message):
        bc.load_ops(edited(tmp_path, "my_half", "reference:", f"reference: x\n{field}"))
