"""train.py follows transformers and torch.optim, resumes exactly, and runs under torchrun."""

import errno
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import train
from models import command
from training import model

TEXT = b"the quick brown fox jumps over the lazy dog. " * 20
SMALL = model.Settings(layers=1, width=64, context=16, batch=4, lr=0.03, dtype="float32", seed=0)
STEPS = 6
frameworks = pytest.mark.parametrize("framework", ["torch", "jax"])
devices = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_bytes(TEXT)
    return tmp_path


def arguments(text="text", **options):
    options = {**vars(SMALL), "steps": STEPS, "device": "cpu", "checkpoint": "run", **options}
    return [text, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]


def run(**options):
    """As from the command line. Any end but success raises SystemExit."""
    with mock.patch("sys.argv", ["train.py", *arguments(**options)]):
        try:
            command.run(train.main)
        except SystemExit as end:
            if end.code:
                raise
    return load_file(options.get("checkpoint", "run"))


@cache
def reference(layers=1):
    """The last loss and the weights, from transformers' Llama and PyTorch's AdamW."""
    from transformers import LlamaConfig, LlamaForCausalLM

    settings = replace(SMALL, layers=layers)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_attention_heads": 2}
    config = LlamaConfig(**sizes, vocab_size=256, num_hidden_layers=layers, rms_norm_eps=1e-5)
    llama, first = LlamaForCausalLM(config), model.initial_state(settings).weights
    llama.load_state_dict(dict(zip(settings.shapes, map(torch.tensor, first))))
    optimizer = torch.optim.AdamW(llama.parameters(), betas=(0.9, 0.95), weight_decay=0.01)
    for step in range(1, STEPS + 1):
        rows = torch.tensor(train.batch_at(np.frombuffer(TEXT, np.uint8), settings, step))
        loss = torch.nn.functional.cross_entropy(llama(rows[:, :-1]).logits.mT, rows[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(llama.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = settings.lr * step / 50
        optimizer.step()
    last = llama.state_dict()
    return loss.item(), {k: (last[k].numpy(), start) for k, start in zip(settings.shapes, first)}


def assert_follows_reference(saved, printed, tolerance=1e-3, layers=1):
    """Each weight's error is measured against how far it moved."""
    loss, moved = reference(layers)
    assert float(re.findall(r"loss (\S+)", printed)[-1]) == pytest.approx(loss, abs=tolerance)
    for name, (wanted, start) in moved.items():
        error = np.linalg.norm(saved[name] - wanted) / np.linalg.norm(wanted - start)
        assert error < tolerance, name


@devices
@frameworks
def test_float32_follows_transformers(where, framework, capsys):
    saved = run(device=where, framework=framework, layers=2)
    assert_follows_reference(saved, capsys.readouterr().out, layers=2)


@devices
@frameworks
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_resumes_bit_for_bit(where, framework, dtype, capsys):
    options = {"device": where, "framework": framework, "dtype": dtype}
    unbroken = run(**options, checkpoint="unbroken")
    assert_follows_reference(unbroken, capsys.readouterr().out, 0.1)
    run(**options, steps=2)
    np.testing.assert_equal(run(**options), unbroken)
    assert "from step 2" in capsys.readouterr().out


def test_a_checkpoint_moves_between_frameworks(capsys):
    run(framework="torch", layers=2, steps=2)
    run(framework="jax", layers=2, steps=4)
    saved = run(framework="torch", layers=2)
    assert_follows_reference(saved, capsys.readouterr().out, layers=2)


@devices
@frameworks
def test_an_overflow_skips_the_step_and_lowers_the_scale(where, framework, monkeypatch):
    first = model.initial_state(SMALL)._replace(scale=np.array(2.0**40, np.float32))
    monkeypatch.setattr(train, "initial_state", lambda _: first)
    saved = run(device=where, framework=framework, dtype="float16", steps=2)
    assert saved["scale"] == 2.0**38
    np.testing.assert_equal([saved[name] for name in SMALL.shapes], first.weights)


@pytest.mark.parametrize(
    ("where", "processes"),
    [("cpu", 2), *(pytest.param("cuda", n, marks=pytest.mark.gpu) for n in (1, 2))],
)
def test_torchrun(where, processes):
    """It resumes one process's run. On one GPU, two processes use Gloo, and one uses NCCL."""
    run(steps=1)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*launcher, train.__file__, *arguments(device=where)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("saved") == 1
    assert_follows_reference(load_file("run"), done.stdout)


@pytest.mark.parametrize(
    ("failure", "message"),
    [(OSError(errno.ENOSPC, "No space left"), "No space left"), (KeyboardInterrupt, "130")],
)
def test_a_failed_save_keeps_the_last_checkpoint(folder, monkeypatch, failure, message):
    before = run(steps=1)

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(SystemExit, match=message):
        run()
    np.testing.assert_equal(load_file("run"), before)
    assert {path.name for path in folder.iterdir()} == {"text", "run"}


def test_a_run_that_diverges_saves_nothing(folder):
    with pytest.raises(SystemExit, match="the loss is nan"):
        run(dtype="float16", lr=1e9)
    assert not (folder / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "absent"}, "absent is not a file"),
        ({"text": "other"}, "another text"),
        ({"context": len(TEXT)}, "longer than --context"),
        ({"width": 48}, "multiple of 32"),
        ({"width": 32}, "trained with --width 64, not 32"),
        ({"dtype": "int8"}, "not supported"),
        ({"lr": "nan"}, "--lr must be positive"),
        ({"checkpoint": "absent/run"}, "cannot write to the folder absent"),
        ({"checkpoint": "."}, "is a folder"),
        *(({"checkpoint": name}, "not a checkpoint") for name in ("text", "cut", "foreign")),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(folder, options, message):
    run(steps=1)
    (folder / "other").write_bytes(TEXT[::-1])
    (folder / "cut").write_bytes((folder / "run").read_bytes()[:-9])
    save_file({"x": np.ones(1)}, "foreign")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        run(**options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"), [({"batch": 3}, "2 processes"), ({"framework": "jax"}, "torchrun")]
)
def test_what_processes_cannot_share(monkeypatch, options, message):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SystemExit, match=message):
        run(**options)
