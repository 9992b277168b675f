"""Loss curves of a 1B-shaped Llama in bf16 under AdamW: unpatched, with Liger, and patched by us.

python -m baracuda_bench.training --help
"""

import gc
import json
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.models.llama import modeling_llama

import baracuda_torch as bt
from baracuda_bench.models.cases import llama
from baracuda_bench.models.run import kernels
from baracuda_bench.models.variants import liger

_WARM_STEPS = 2  # the first compiles and makes the optimizer's state; the second grows the pool
_WORDS = 4096  # that the text uses, so that 50 steps learn something
_RATE = 1e-4

# A variant -> what changes the model, and the name of its AdamW.
_VARIANTS: dict[str, tuple[Callable[[Any], Any], Callable[[], Any]]] = {
    "unpatched": (lambda model: None, lambda: torch.optim.AdamW),
    "liger": (liger, lambda: torch.optim.AdamW),
    "ours": (bt.patch, lambda: torch.optim.AdamW),
    "ours+optim": (bt.patch, lambda: bt.optim.AdamW),
}


@contextmanager
def _isolated() -> Iterator[None]:
    """Liger rebinds names in transformers' own module."""
    names = dict(vars(modeling_llama))
    try:
        yield
    finally:
        vars(modeling_llama).update(names)
        gc.collect()
        torch.cuda.empty_cache()


def _texts(steps: int, batch: int, tokens: int, device: str) -> torch.Tensor:
    """A random walk over the words, whose entropy is log(4) a token."""
    generator = torch.Generator(device).manual_seed(1)
    strides = torch.randint(1, 5, (steps, batch, tokens), generator=generator, device=device)
    return strides.cumsum(-1) % _WORDS


def train(variant: str, config: Any, texts: torch.Tensor, profile: bool = False) -> dict[str, Any]:
    """One run gives the loss curve, the median time of a step and the peak of allocated memory."""
    change, optimizer_class = _VARIANTS[variant]
    torch.manual_seed(0)
    build: Any = AutoModelForCausalLM.from_config
    with texts.device:
        model = build(config, dtype=torch.bfloat16).train()
    change(model)
    optimizer = optimizer_class()(model.parameters(), lr=_RATE, fused=True)

    def step(text: torch.Tensor) -> float:
        loss = model(input_ids=text, labels=text).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())  # which waits for the whole step

    losses, seconds = [], []
    for number, text in enumerate(texts):
        if number == _WARM_STEPS and texts.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        losses.append(step(text))
        seconds.append(time.perf_counter() - start)
    timed = [1e3 * s for s in seconds[_WARM_STEPS:]]
    peak = torch.cuda.max_memory_allocated() / 2**30 if texts.is_cuda else float("nan")
    print(
        f"{variant}: {statistics.median(timed):.1f} ms a step ({min(timed):.1f} to "
        f"{max(timed):.1f}), peak {peak:.2f} GiB, first step {seconds[0]:.1f} s\n"
        f"  losses: {' '.join(f'{loss:.3f}' for loss in losses)}",
        flush=True,
    )
    if profile:
        for ms, count, name in kernels(lambda: step(texts[0]))[:30]:
            print(f"  {ms:7.2f} ms {count:4} x {name[:130]}", flush=True)
    return {"step_ms": statistics.median(timed), "peak_gib": peak, "losses": losses}


def main(
    variants: Annotated[
        str, typer.Option(help=f"Some of {', '.join(_VARIANTS)}, separated by commas.")
    ] = "ours,liger,unpatched",
    steps: Annotated[int, typer.Option(min=_WARM_STEPS + 1, help="8 suffice for time.")] = 50,
    layers: Annotated[int, typer.Option(min=1)] = 16,
    batch: Annotated[int, typer.Option(min=1)] = 4,
    tokens: Annotated[int, typer.Option(min=2)] = 4096,
    profile: Annotated[bool, typer.Option(help="List the kernels of one more step.")] = False,
    output: Annotated[Path | None, typer.Option(help="A JSON file for the results.")] = None,
) -> None:
    if unknown := set(variants.split(",")) - set(_VARIANTS):
        raise typer.BadParameter(f"there is no variant {min(unknown)!r}")
    if not torch.cuda.is_available():
        raise typer.BadParameter("the benchmark needs a GPU")
    card = torch.cuda.get_device_name()
    print(f"{card}, torch {torch.__version__}, {layers} layers, {batch} x {tokens}", flush=True)
    config = LlamaConfig(**llama(layers))
    texts, runs = _texts(steps, batch, tokens, "cuda"), {}
    for variant in variants.split(","):
        with _isolated():
            try:
                runs[variant] = train(variant, config, texts, profile)
            except Exception:
                print(f"{variant} failed:\n{traceback.format_exc()}", flush=True)
        if output:
            output.write_text(json.dumps({"card": card, "runs": runs}, indent=1))
    for variant in runs.keys() - {"unpatched"} if "unpatched" in runs else ():
        gaps = [abs(a - b) for a, b in zip(runs[variant]["losses"], runs["unpatched"]["losses"])]
        print(f"{variant}: losses differ from unpatched by at most {max(gaps):.4f}")
    raise typer.Exit(len(runs) < len(set(variants.split(","))))


if __name__ == "__main__":
    typer.run(main)
