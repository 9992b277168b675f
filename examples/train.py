"""Trains a small Llama on the bytes of a text file, from PyTorch or JAX, on Baracuda's kernels.

The same command resumes from its checkpoint. Under torchrun, the processes share each batch.
"""

import hashlib
import importlib
import math
import os
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from typer import Argument, Option

from models import command
from models.command import require
from training.checkpoint import load, save
from training.model import HEAD_SIZE, Settings, initial_state

WARMUP, REPORT_EVERY = 50, 10


def learning_rate(settings: Settings, step: int) -> float:
    """It rises, then falls as 1 / sqrt(step). It ignores --steps, so that a run can be extended."""
    return settings.lr * min(step / WARMUP, math.sqrt(WARMUP / step))


def batch_at(text: NDArray[Any], settings: Settings, step: int) -> NDArray[Any]:
    """It depends on the seed and the step alone, so a checkpoint needs no state of a generator."""
    rng = np.random.default_rng([settings.seed, step])
    starts = rng.integers(len(text) - settings.context, size=(settings.batch, 1))
    return np.asarray(text[starts + np.arange(settings.context + 1)], np.int64)


def check(settings: Settings, text: Path, checkpoint: Path, framework: str, processes: int) -> None:
    require(0 < settings.lr < math.inf, "--lr must be positive and finite")
    require(settings.width % HEAD_SIZE == 0, f"--width must be a multiple of {HEAD_SIZE}")
    require(settings.batch % processes == 0, f"{processes} processes cannot share --batch evenly")
    require(processes == 1 or framework == "torch", "torchrun needs --framework torch")
    require(find_spec(framework) is not None, f"{framework} is not installed")
    require(text.is_file(), f"{text} is not a file")
    require(text.stat().st_size > settings.context, f"{text} must be longer than --context")
    require(not checkpoint.is_dir(), f"{checkpoint} is a folder; --checkpoint names a file")
    folder = checkpoint.parent
    require(folder.is_dir() and os.access(folder, os.W_OK), f"cannot write to the folder {folder}")


def main(
    text: Annotated[Path, Argument(help="The file to learn from.")],
    framework: Literal["torch", "jax"] = "torch",
    device: Annotated[Literal["cpu", "cuda"] | None, Option(help="A GPU if there is one.")] = None,
    steps: Annotated[int, Option(min=1, help="In all, with those of the checkpoint.")] = 300,
    checkpoint: Annotated[Path, Option(help="Resumed if it exists.")] = Path("run.safetensors"),
    save_every: Annotated[int, Option(min=1, help="Steps between checkpoints.")] = 100,
    layers: Annotated[int, Option(min=1)] = 2,
    width: Annotated[int, Option(min=1, help=f"A multiple of {HEAD_SIZE}.")] = 128,
    context: Annotated[int, Option(min=1, help="Bytes in a sequence.")] = 128,
    batch: Annotated[int, Option(min=1, help="Sequences in a step, over all processes.")] = 16,
    lr: Annotated[float, Option(help="The peak learning rate.")] = 3e-3,
    dtype: Annotated[str, Option(help="Of the activations. Weights stay float32.")] = "bfloat16",
    seed: Annotated[int, Option(min=0, help="Of the first weights and the batches.")] = 0,
) -> None:
    """Trains a small Llama on the bytes of a file. The same command resumes it."""
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    settings = Settings(layers, width, context, batch, lr, command.float_dtype(dtype), seed)
    check(settings, text, checkpoint, framework, processes)
    data = np.fromfile(text, np.uint8)  # a map would follow later edits, which the digest does not
    digest = hashlib.sha256(data.data).hexdigest()
    resumes = checkpoint.exists()
    done, state = load(checkpoint, settings, digest) if resumes else (0, initial_state(settings))

    def say(line: str) -> None:
        if rank == 0:
            print(line, flush=True)

    if done >= steps:
        say(f"{checkpoint} has {done} steps already; raise --steps to go on")
        return
    module = importlib.import_module(f"training.with_{framework}")
    with closing(module.Trainer(settings, state, device)) as trainer:
        count = sum(weight.size for weight in state.weights)
        say(f"{count:,} weights, {framework} on {trainer.device}, from step {done}")
        began = time.perf_counter()
        for step in range(done + 1, steps + 1):
            rows = batch_at(data, settings, step)[rank::processes]
            loss = trainer.step(rows, learning_rate(settings, step))
            saves = step % save_every == 0 or step == steps
            if saves or step % REPORT_EVERY == 0:  # only these steps read the loss back
                loss = float(loss)
                require(math.isfinite(loss), f"the loss is {loss} at step {step}; lower --lr")
                say(f"step {step:5}  loss {loss:.4f}  {time.perf_counter() - began:.1f} s")
            if saves and rank == 0:
                save(checkpoint, settings, digest, step, trainer.on_host())
    say(f"saved {checkpoint}")


if __name__ == "__main__":
    command.run(main)
