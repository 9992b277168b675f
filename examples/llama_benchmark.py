"""Times the model of generate.py with random weights in the shape of Llama 3 8B.

python examples/llama_benchmark.py [--peer] [--timeline] [--output figures.json]
"""

import json
import multiprocessing
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Exit, Option

import baracuda_core as bc
from models import command
from models.decoding import Sampling, generate, start
from models.frameworks import Core
from models.llama import Batch, Weights, forward
from models.llama_config import transformers_config
from models.llama_files import load_weights

LLAMA_3_8B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
}
PROMPT, STEPS, SKIPPED = 128, 64, 4  # tokens; the first steps record the graph
Figures = dict[str, float]


class RandomLlama:
    def __init__(
        self,
        format: str | None = None,
        shape: Mapping[str, Any] = LLAMA_3_8B,
        device: str | None = None,
    ) -> None:
        self.f, self.config = Core(device), transformers_config(shape)
        width, inner = shape["hidden_size"], shape["intermediate_size"]
        keys = self.config.kv_heads * self.config.head_size

        def made(*size: int) -> Any:
            if len(size) == 1:
                return bc.ops.ones(size, dtype="bfloat16", device=self.f.device)
            x = bc.ops.normal(0.0, 0.02, size, dtype="bfloat16", device=self.f.device)
            return bc.QuantTensor(bc.ops.gguf_quantize(x, format), format) if format else x

        layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, inner)}
        layer |= dict.fromkeys(["attn_q", "attn_output"], (width, width))
        layer |= dict.fromkeys(["attn_k", "attn_v"], (keys, width))
        layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (inner, width))
        sizes = {
            f"blk.{n}.{k}": size for n in range(self.config.layers) for k, size in layer.items()
        }
        sizes |= dict.fromkeys(["token_embd", "output"], (self.config.vocabulary, width))
        tensors = {
            f"{k}.weight": made(*size) for k, size in (sizes | {"output_norm": (width,)}).items()
        }
        # A step reads one row of the embedding, and all of the rest.
        read = (x for name, x in tensors.items() if name != "token_embd.weight")
        self.bytes = sum(getattr(x, "spec", x).nbytes for x in read)
        self.weights = load_weights(self.f, self.config, tensors, "bfloat16")
        bc.synchronize()

    def tokens(self, batch: int, length: int, count: int) -> Iterator[object]:
        prompts = np.random.default_rng(0).integers(self.config.vocabulary, size=(batch, length))
        return generate(self.f, self.config, self.weights, prompts.tolist(), count, Sampling())

    def step_ms(self, batch: int) -> float:
        return interval_ms([time.perf_counter() for _ in self.tokens(batch, PROMPT, STEPS)])

    def first_token_ms(self, length: int) -> float:
        began = time.perf_counter()
        next(self.tokens(1, length, 1))
        return 1e3 * (time.perf_counter() - began)


def interval_ms(times: list[float]) -> float:
    return 1e3 * statistics.median(b - a for a, b in pairwise(times[SKIPPED:]))


def measured(parts: Mapping[str, Callable[[], float]]) -> Figures:
    figures = {}
    for name, measure in parts.items():
        try:
            figures[name] = measure()
        except Exception:
            figures[name] = float("nan")
            traceback.print_exc(limit=-4)
        print(f"{name:52} {figures[name]:10.4g}", flush=True)
    return figures


def memory_rate() -> float:
    """TB/s of a sum or of a copy, whichever moves more."""
    x, y = (bc.ops.normal(size=(2**29,)) for _ in range(2))

    def rate(tensors: int, run: Callable[[], object]) -> float:
        run()
        bc.synchronize()
        began = time.perf_counter()
        for _ in range(50):
            run()
        bc.synchronize()
        return float(50 * tensors * x.spec.nbytes / (time.perf_counter() - began) / 1e12)

    return max(rate(1, lambda: bc.ops.sum(x)), rate(2, lambda: bc.ops.neg(x, out=y)))


def speeds(format: str | None) -> Figures:
    model, name = RandomLlama(format), format or "bf16"
    parts: dict[str, Callable[[], float]] = {
        f"{name} GB read a step": lambda: model.bytes / 1e9,
        f"{name} ms a step, batch 1": lambda: model.step_ms(1),
        f"{name} ms a step, batch 64": lambda: model.step_ms(64),
        f"{name} ms for a prompt of 4096": lambda: statistics.median(
            [model.first_token_ms(4096) for _ in range(4)][1:]
        ),
    }
    return measured(parts if format else {"memory TB/s": memory_rate, **parts})


def first_token() -> Figures:
    """In a new process, which finds its kernels in the cache on disk."""
    return measured(
        {"ms from loading to the first token": lambda: RandomLlama().first_token_ms(PROMPT)}
    )


def timeline(format: str | None) -> Figures:
    """Kernels overlap, so it is their ends that show where a step's time goes."""
    from torch import profiler

    tokens = RandomLlama(format).tokens(1, PROMPT, STEPS)
    list(islice(tokens, SKIPPED))
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        list(islice(tokens, 2))
    on_gpu = (event for event in profile.events() or () if event.device_type.name == "CUDA")
    events = sorted(on_gpu, key=lambda event: event.time_range.end)
    print(f"{format or 'bf16'}: us since the kernel before ended, us in all, kernel")
    for before, event in pairwise(events[len(events) // 2 - 16 :][:32]):
        span = event.time_range
        print(f"{span.end - before.time_range.end:8.1f} {span.elapsed_us():8.1f} {event.name[:70]}")
    return {}


def their_model(shape: Mapping[str, Any], device: str) -> Any:
    import torch
    import transformers

    with torch.device(device):
        config = transformers.AutoConfig.for_model(**shape)
        kind: Any = transformers.AutoModelForCausalLM
        return kind.from_config(config, dtype=torch.bfloat16).eval()


def logit_errors(shape: Mapping[str, Any], device: str) -> Figures:
    """Relative L2 distances from transformers in float32, over a prompt and 8 replayed steps."""
    import torch

    theirs, f, config = their_model(shape, device), Core(device), transformers_config(shape)
    tokens = np.random.default_rng(0).integers(config.vocabulary, size=PROMPT + 8)

    def ours(dtype: str) -> Any:
        def step(weights: Weights, cache: Any, inputs: Any) -> tuple[Any, Any]:
            return forward(f.ops, config, weights, cache, Batch(*f.ops.chunk(inputs, 4))), cache

        weights = load_weights(f, config, theirs.state_dict(), dtype)
        cache, batch, _ = start(f, config, weights, [tokens[:PROMPT].tolist()], [len(tokens)])
        rows = [forward(f.ops, config, weights, cache, batch._replace(wanted=None)).numpy()]
        decode = f.repeated(step, weights, cache)
        for n in range(PROMPT, len(tokens)):
            rows.append(decode(np.array([tokens[n], n, n, n + 1], np.int32)).numpy())
        return np.concatenate(rows).astype(np.float32)

    def reference() -> Any:
        with torch.no_grad():
            return theirs(torch.tensor(tokens[None], device=device)).logits[0].float().cpu().numpy()

    found = {"transformers bf16": reference(), "our bf16": ours("bfloat16")}
    theirs.float()
    found["our float32"], exact = ours("float32"), reference()
    size = np.linalg.norm(exact, axis=1)
    return {k: float(max(np.linalg.norm(x - exact, axis=1) / size)) for k, x in found.items()}


def agreement() -> Figures:
    errors = logit_errors(LLAMA_3_8B | {"num_hidden_layers": 2}, "cuda")
    return measured(
        {f"2 layers, error of {k} logits": partial(float, x) for k, x in errors.items()}
    )


def peer() -> Figures:
    """With a static cache, `generate` compiles its decode step with CUDA graphs."""
    import torch

    class Clock(list[float]):
        def put(self, _: object) -> None:
            self.append(time.perf_counter())

        def end(self) -> None:
            pass

    def step_ms() -> float:
        model, prompt = their_model(LLAMA_3_8B, "cuda"), torch.randint(9999, (1, PROMPT)).cuda()
        options = {"max_new_tokens": STEPS, "do_sample": False, "cache_implementation": "static"}
        for _ in range(3):
            model.generate(prompt, streamer=(clock := Clock()), min_new_tokens=STEPS, **options)
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"], "nothing was compiled"
        return interval_ms(clock)

    return measured({"transformers ms a step, batch 1": step_ms})


def main(
    with_peer: Annotated[
        bool, Option("--peer", help="Compare with transformers, which compiles for minutes.")
    ] = False,
    with_timeline: Annotated[bool, Option("--timeline", help="List a step's kernels.")] = False,
    output: Annotated[Path | None, Option(help="Write the figures as JSON.")] = None,
) -> None:
    from baracuda_core.backends import backend_for

    print(card := backend_for("cuda:0").model, flush=True)
    parts: list[Callable[[], Figures]] = [
        partial(speeds, None),
        partial(speeds, "Q4_K"),
        first_token,
    ]
    parts += [partial(timeline, format) for format in (None, "Q4_K")] * with_timeline
    parts += [agreement, peer] * with_peer
    found: Figures = {}
    failed = False
    for part in parts:  # each in its own process, so that a fault on the GPU spoils no other
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                found |= process.submit(part).result()
            except Exception:
                failed = True
                traceback.print_exc()

    def ratio(above: str, below: str, by: float = 1) -> Callable[[], float]:
        return lambda: found.get(above, np.nan) / found.get(below, np.nan) / by

    bf16, rate = "bf16 ms a step, batch 1", found.get("memory TB/s", np.nan)
    ratios = {
        "bf16 share of the memory rate": ratio("bf16 GB read a step", bf16, rate),
        "Q4_K speed over bf16's": ratio(bf16, "Q4_K ms a step, batch 1"),
    }
    if with_peer:
        ratios["bf16 speed over transformers'"] = ratio("transformers ms a step, batch 1", bf16)
    found |= measured(ratios)
    if output:
        output.write_text(json.dumps({"card": card, **found}, indent=1))
    raise Exit(int(failed or np.isnan(list(found.values())).any()))


if __name__ == "__main__":
    command.run(main)
