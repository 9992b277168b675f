"""The `baracuda` command, and the files that are generated from the registry."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from baracuda_core.cli import app
from baracuda_core.cli.generate import generated_files

ENTRY = """version: 1
family: mine
ops:
  twice:
    signature: "x: Tensor"
    doc: Twice x.
    dtypes: [floats]
    formula: 2 * x
    reference: 2 * x
    tolerances: [{atol: 1e-6, reason: none}]
"""


def run(*arguments, code=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_list_filters():
    rows = json.loads(
        run("list", "--json", "--family", "norm", "--dtype", "bf16", "--arch", "sm_90a")
    )
    assert {(row["family"], row["dtype"], row["arch"]) for row in rows} == {
        ("norm", "bfloat16", "sm_90a")
    }
    assert any(
        (row["op"], row["backend"], row["differentiable"]) == ("rms_norm", "kernel", True)
        for row in rows
    )
    listed = run("list", "--backend", "cublaslt")
    assert "matmul" in listed
    assert "softmax" not in listed


def test_show_and_coverage():
    assert "rms_norm(input: Tensor, normalized_shape: ints" in run("show", "rms_norm")
    assert run("coverage").split()[:4] == ["family", "ops", "archs", "bool"]


def test_explain_without_a_gpu():
    text = run("explain", "softmax", "bf16[1024,131072]", "-1", "--arch", "sm_90a")
    assert "chosen   kernel" in text
    assert "cluster 8" in text
    assert "it runs on the CPU" in text
    assert "cluster 1" in run("explain", "softmax", "bf16[1024,131072]", "dim=1", "--arch", "sm_80")
    assert "TF32 is not allowed" in run(
        "explain", "matmul", "f32[8,8]", "f32[8,8]", "--arch", "sm_80"
    )
    assert "chosen   kernel" in run("explain", "rms_norm", "bf16[32768,4096]", "--arch", "sm_89")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_reads_yaml_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text(ENTRY, encoding, newline="\r\n")
    assert "1 entries in 1 files: 0 problems" in run("check", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[floats]", "[float99]", "mine.yaml: twice: dtypes.0:"),
        ("doc:", "docs:", "mine.yaml: twice: docs: Extra"),
        ("formula: 2 * x", "formula: 2 * y", "mine.yaml: twice: formula: 'y'"),
        ("formula: 2 * x", "formula: twice(x)", "mine.yaml: twice: formula: a formula calls twice"),
        ("x: Tensor", "x: Tnsor", "mine.yaml: twice: signature: x has Tnsor"),
        ("doc: Twice x.", "doc: a\n    doc: b", "mine.yaml: line 7: 'doc' twice"),
        ("version: 1", "version: 2", "mine.yaml: version:"),
        ("Twice x.", "!!python/name:os.getcwd ''", "mine.yaml: line 6:"),
    ],
)
def test_check_gives_file_entry_and_field(tmp_path, old, new, message):
    (tmp_path / "mine.yaml").write_text(ENTRY.replace(old, new))
    assert message in run("check", tmp_path / "mine.yaml", code=1)


def test_our_registry_is_valid():
    assert run("check").endswith(" 0 problems\n")


def test_doctor_and_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    report = run("doctor")
    assert "libnvrtc" in report
    assert "f32 products are not IEEE" in report
    (tmp_path / "a.kernel").write_bytes(b"x")
    assert ": 1 kernels" in run("cache")
    assert ": 0 kernels" in run("cache", "--clear")


def test_an_error_is_one_line():
    done = subprocess.run(
        [sys.executable, "-m", "baracuda_core.cli", "show", "rmsnorm"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "did you mean rms_norm" in done.stderr


def test_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run scripts/generate"
