"""Generates from a batch of prompts: one pass over them all, then a replayed step a token."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import baracuda_core as bc
from baracuda_core.text import Grammar
from models.frameworks import Core
from models.llama import Batch, Cache, Config, Tensor, Weights, forward

PAGE = 16  # tokens
Prompts = Sequence[Sequence[int]]


class Sampling(NamedTuple):
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0  # of the first prompt; each of the others has the next
    grammar: Grammar | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0
    penalty_window: int = -1  # the last tokens that are penalised; -1 for all, with the prompt's


def check_prompts(config: Config, prompts: Prompts) -> None:
    for n, prompt in enumerate(prompts, 1):
        if not 0 < len(prompt) <= config.context:
            raise bc.ArgumentValueError(
                f"prompt {n} has {len(prompt)} tokens, but the model's context takes 1 to "
                f"{config.context}"
            )


def start(
    f: Core, c: Config, weights: Weights, prompts: Prompts, room: Any
) -> tuple[Cache, Batch, Any]:
    """An empty cache with `room` tokens for each sequence, the prompts as a batch, and each
    sequence's first slot. Its pages follow each other, though the ops take them in any order."""
    counts = -(-np.asarray(room) // PAGE)
    first, lengths = np.cumsum(counts) - counts, [len(prompt) for prompt in prompts]
    shape, dtype = (int(counts.sum()), PAGE, c.kv_heads, c.head_size), weights.norm.dtype
    pages = [
        [f.tensor(bc.ops.zeros(shape, dtype=dtype, device=f.device)) for _ in "kv"]
        for _ in weights.layers
    ]
    table = f.tensor(first[:, None] + np.arange(counts.max()), "int32")
    angles = bc.ops.rope_tables(int(max(room)), c.head_size, **c.rope, device=f.device)
    positions = np.concatenate([np.arange(length) for length in lengths])
    slots, starts = np.repeat(first * PAGE, lengths) + positions, np.cumsum([0, *lengths])
    fields = np.concatenate(prompts), positions, slots, lengths, starts, starts[1:] - 1
    batch = Batch(*(f.ints(x) for x in fields))
    return Cache(pages, table, *map(f.tensor, angles)), batch, first * PAGE


def generate(
    f: Core,
    config: Config,
    weights: Weights,
    prompts: Prompts,
    max_tokens: int,
    sampling: Sampling,
    stop_tokens: Collection[int] = (),
) -> Iterator[dict[int, int]]:
    """For each step, the new token of each sequence that has not ended, by its index."""
    check_prompts(config, prompts)
    ops, grammar, rows = f.ops, sampling.grammar, np.arange(len(prompts))
    lengths, states = np.array([len(prompt) for prompt in prompts]), np.zeros_like(rows)
    room = np.minimum(lengths + max_tokens - 1, config.context)  # the last token is not fed back
    cache, batch, first_slots = start(f, config, weights, prompts, room)
    seeds = f.tensor((sampling.seed % 2**31 + rows).astype(np.int32))
    if grammar:
        tables = grammar.transitions, grammar.token_bytes, grammar.token_offsets
        transitions, *vocabulary = map(f.tensor, tables)
    # For a penalty, each sequence's tokens, padded with -1. Without one, it is empty.
    window = sampling.penalty_window * (sampling.repetition_penalty != 1)
    span = room.max() if window < 0 else min(window, room.max())
    history = np.full((len(prompts), span), -1)
    for row, prompt in enumerate(prompts if span else ()):
        history[row, -len(prompt) :] = prompt[-span:]
    counts = f.ints(np.ones_like(history)) if span else None

    def next_tokens(
        weights: Weights, cache: Cache, batch: Batch, states: Tensor, seen: Tensor | None = None
    ) -> Tensor:
        logits = forward(ops, config, weights, cache, batch)
        if span:
            ids, penalty = ops.reshape(seen, history.shape), sampling.repetition_penalty
            logits = ops.token_penalty(logits, counts, ids, repetition_penalty=penalty)
        if grammar:
            logits = ops.grammar_mask_logits(logits, transitions, states, *vocabulary)
        options = sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p
        return ops.sample_logits(logits, *options, seeds=seeds, offsets=batch.lengths)

    def step(weights: Weights, cache: Cache, inputs: Tensor) -> tuple[Tensor, Cache]:
        fields = ops.split(inputs, [len(prompts)] * 5 + [history.size] * bool(span))
        return next_tokens(weights, cache, Batch(*fields[:4]), *fields[4:]), cache

    chosen = next_tokens(weights, cache, batch, f.ints(states), f.ints(history) if span else None)
    decode, live = f.repeated(step, weights, cache), np.ones(len(prompts), bool)
    while True:
        tokens = bc.asarray(chosen).numpy()
        if (tokens[live] < 0).any():
            raise bc.BaracudaError("no token can follow: the logits are all masked, or not finite")
        live &= ~np.isin(tokens, list(stop_tokens))
        yield {int(row): int(tokens[row]) for row in rows[live]}
        live &= lengths < room
        if not live.any():
            return
        if grammar:
            states[live] = [grammar.after(*pair) for pair in zip(states[live], tokens[live])]
        # A sequence that has ended keeps its row, with no keys and no slot.
        fields = tokens, lengths, first_slots + lengths, lengths + 1, states
        inputs = np.where(live, fields, [[0], [0], [-1], [0], [0]])
        history = np.column_stack([history, inputs[0]])[:, 1:]
        chosen = decode(np.append(inputs, history).astype(np.int32))
        lengths += live
