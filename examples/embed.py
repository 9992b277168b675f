"""Sentence embeddings from a BERT model of sentence-transformers.

python examples/embed.py "A cat sleeps." "The kitten is napping." "Rates rose again."
"""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import baracuda_core as bc
from models import command
from models.bert import SentenceEncoder
from models.frameworks import FRAMEWORKS

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def main(
    texts: Annotated[list[str] | None, Argument(help="The texts to embed.")] = None,
    file: Annotated[Path | None, Option(help="More texts, one to a line, in UTF-8.")] = None,
    model: Annotated[str, Option(help="A Hugging Face name or a folder.")] = MINILM,
    pooling: Annotated[
        Literal["mean", "cls", "max"] | None, Option(help="The model's own by default.")
    ] = None,
    batch_size: Annotated[int, Option(min=1)] = 128,
    dtype: str = "float32",
    device: command.Device = None,
    framework: command.Framework = "core",
) -> None:
    """Writes a line of JSON for each text, with its embedding of unit length."""
    texts = list(texts or [])
    if file:
        with file.open(encoding="utf-8-sig") as lines:
            texts += [line.removesuffix("\n") for line in lines]
    if not texts:
        raise bc.ArgumentValueError("there is nothing to embed; give texts, or --file")
    encoder = SentenceEncoder(FRAMEWORKS[framework](device), model, command.float_dtype(dtype))
    for start in range(0, len(texts), batch_size):
        batch = texts[start : start + batch_size]
        for text, row in zip(batch, bc.asarray(encoder(batch, pooling)).numpy()):
            print(json.dumps({"text": text, "embedding": row.tolist()}))


if __name__ == "__main__":
    command.run(main)
