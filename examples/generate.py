"""Streams text from a Llama, Mistral or Qwen 2 model.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Once upon a time"
"""

import codecs
import secrets
import sys
import time
from typing import Annotated, Any

from typer import Argument, Option

from baracuda_core.text import Grammar
from models import command
from models.decoding import check_prompts, generate
from models.frameworks import FRAMEWORKS
from models.llama_files import LlamaFiles


def main(
    model: Annotated[str, Argument(help="A Hugging Face name, a folder or a GGUF file.")],
    prompt: Annotated[list[str], Option(help="Repeat it for a batch.")],
    max_tokens: Annotated[int | None, Option(min=1, help="The most to add to each prompt.")] = None,
    temperature: Annotated[float | None, Option(min=0, help="0 takes the likeliest token.")] = None,
    top_k: Annotated[int | None, Option(min=1)] = None,
    top_p: Annotated[float | None, Option(min=0, max=1)] = None,
    min_p: Annotated[float | None, Option(min=0, max=1)] = None,
    repetition_penalty: Annotated[float | None, Option(min=0.01, help="1 is none.")] = None,
    seed: int | None = None,
    regex: Annotated[str | None, Option(help="A pattern that the text must match.")] = None,
    chat: Annotated[bool, Option(help="Send each prompt as a user's message.")] = False,
    dtype: Annotated[str | None, Option(help="bfloat16 on a GPU, else float32.")] = None,
    device: command.Device = None,
    framework: command.Framework = "core",
) -> None:
    """Writes the new text to standard output, and all else to standard error.

    The options for choosing tokens are the model's own by default, and else greedy, to 128 tokens.
    """
    f = FRAMEWORKS[framework](device)
    dtype = command.float_dtype(dtype or ("float32" if f.device == "cpu" else "bfloat16"))
    files = LlamaFiles(model)
    tokenizer, stops = files.tokenizer, files.tokenizer.stop_tokens
    if chat:
        prompts = [tokenizer.encode_chat([{"role": "user", "content": text}]) for text in prompt]
    else:
        prompts = [tokenizer.encode(text) for text in prompt]
    check_prompts(files.config, prompts)
    size = files.config.vocabulary
    grammar = None if regex is None else Grammar(regex, tokenizer.pieces, stops, size)
    seed = secrets.randbits(31) if seed is None else seed
    given: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    given |= {"min_p": min_p, "repetition_penalty": repetition_penalty}
    given = {name: value for name, value in given.items() if value is not None}
    own = files.generation()
    sampling = own.sampling._replace(seed=seed, grammar=grammar, **given)
    max_tokens = max_tokens or own.max_tokens(max(map(len, prompts)))
    weights = files.weights(f, dtype)

    # The first text is streamed, and the others follow it. A token may end inside a character.
    pieces, texts = dict(enumerate(tokenizer.pieces)), [b"" for _ in prompts]
    decoder, count, began = codecs.getincrementaldecoder("utf-8")("replace"), 0, time.perf_counter()
    print(prompt[0], end="\n" * chat, file=sys.stderr, flush=True)
    for tokens in generate(f, files.config, weights, prompts, max_tokens, sampling, stops):
        count += len(tokens)
        for row, token in tokens.items():
            texts[row] += pieces.get(token, b"")
        print(decoder.decode(pieces.get(tokens.get(0, -1), b"")), end="", flush=True)
    print(decoder.decode(b"", final=True), flush=True)
    for text, written in zip(prompt[1:], texts[1:]):
        print(f"\n{text}", end="\n" * chat, file=sys.stderr, flush=True)
        print(written.decode(errors="replace"), flush=True)
    print(f"[{count} tokens in {time.perf_counter() - began:.2f} s on {f.device}]", file=sys.stderr)


if __name__ == "__main__":
    command.run(main)
