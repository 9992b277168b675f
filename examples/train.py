"""Trains a small Llama on the bytes of a text file, from PyTorch or JAX, on Baracuda's kernels.

The same command resumes from its checkpoint. Under torchrun, the processes share each batch.
"""

import argparse
import hashlib
import importlib
import math
import os
import sys
import time
from contextlib import closing
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import baracuda_core as bc
from training import checkpoint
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


def parse(argv: list[str] | None) -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("text", type=Path, help="the file to learn from")
    add("--framework", choices=["torch", "jax"], default="torch", help="whose autograd runs")
    add("--device", choices=["cpu", "cuda"], help="a GPU, if the framework sees one")
    add("--steps", type=int, default=300, help="in all, with those of the checkpoint")
    add("--checkpoint", type=Path, default="checkpoint.safetensors", help="resumed if it exists")
    add("--save-every", type=int, default=100, help="steps between checkpoints")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="of the activations")
    add("--layers", type=int, help="of attention and an MLP each")
    add("--width", type=int, help=f"a multiple of {HEAD_SIZE}")
    add("--context", type=int, help="bytes in a sequence")
    add("--batch", type=int, help="sequences in a step, over all processes")
    add("--lr", type=float, help="the peak learning rate")
    add("--seed", type=int, help="of the first weights and the batches")
    parser.set_defaults(**asdict(Settings()))
    return parser.parse_args(argv)


def check(args: argparse.Namespace, processes: int) -> None:
    for name in "steps", "save_every", "layers", "width", "context", "batch", "lr":
        if not 0 < getattr(args, name) < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} must be positive and finite")
    text, saved, folder = args.text, args.checkpoint, args.checkpoint.parent
    for holds, otherwise in (
        (args.seed >= 0, "--seed cannot be negative"),
        (args.width % HEAD_SIZE == 0, f"--width must be a multiple of {HEAD_SIZE}"),
        (args.batch % processes == 0, f"--batch must be a multiple of the {processes} processes"),
        (processes == 1 or args.framework == "torch", "torchrun needs --framework torch"),
        (find_spec(args.framework), f"{args.framework} is not installed"),
        (text.is_file(), f"{text} is not a file"),
        (not saved.is_dir(), f"{saved} is a folder; --checkpoint names a file"),
        (folder.is_dir() and os.access(folder, os.W_OK), f"cannot write to the folder {folder}"),
    ):
        if not holds:
            raise ValueError(otherwise)
    if (size := text.stat().st_size) <= args.context:
        raise ValueError(f"{text} has {size} bytes; it needs more than --context {args.context}")


def train(args: argparse.Namespace) -> None:
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    check(args, processes)
    settings = Settings(**{name: getattr(args, name) for name in asdict(Settings())})
    text = np.memmap(args.text, np.uint8, "r")
    digest = hashlib.sha256(text.data).hexdigest()
    if args.checkpoint.exists():
        done, state = checkpoint.load(args.checkpoint, settings, digest)
    else:
        done, state = 0, initial_state(settings)

    def say(line: str) -> None:
        if rank == 0:
            print(line, flush=True)

    if done >= args.steps:
        say(f"{args.checkpoint} has {done} steps already; raise --steps to go on")
        return
    framework = importlib.import_module(f"training.with_{args.framework}")
    with closing(framework.Trainer(settings, state, args.device)) as trainer:
        count = sum(weight.size for weight in state.weights)
        say(f"{count:,} weights, {args.framework} on {trainer.device}, from step {done}")
        began = time.perf_counter()
        for step in range(done + 1, args.steps + 1):
            rows = batch_at(text, settings, step)[rank::processes]
            loss = trainer.step(rows, learning_rate(settings, step))
            saves = step % args.save_every == 0 or step == args.steps
            if saves or step % REPORT_EVERY == 0:  # only these steps wait for the device
                if not math.isfinite(loss := float(loss)):
                    raise ValueError(f"the loss is {loss} at step {step}; try a lower --lr")
                say(f"step {step:5}  loss {loss:.4f}  {time.perf_counter() - began:.1f} s")
            if saves and rank == 0:
                checkpoint.save(args.checkpoint, settings, digest, step, trainer.on_host())
    say(f"saved {args.checkpoint}")


def main(argv: list[str] | None = None) -> None:
    try:
        train(parse(argv))
    except (ValueError, OSError, bc.BaracudaError) as error:
        sys.exit(f"train.py: {error}")
    except KeyboardInterrupt:
        sys.exit("train.py: interrupted; the same command resumes from the last checkpoint")


if __name__ == "__main__":
    main()
