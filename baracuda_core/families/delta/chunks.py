"""Plans the chunked kernels of the gated delta rule. kernels_cu/delta/rule.cuh has the method."""

from typing import NamedTuple

from baracuda_core.backends.arguments import Argument, Packed, i32, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families.delta.problem import Problem, depth_of
from baracuda_core.families.ssm.operands import Shares, heads_of, strided
from baracuda_core.families.ssm.sequences import Sequences, count_chunks
from baracuda_core.schedules.alignment import in_whole_packs, padded_shape
from baracuda_core.schedules.product.tiling import Tiling

_FACTORS = 8  # vectors in Rule::Factors
_MOST_SUMMED = 4  # heads whose dq and dk a block adds up: it rounds after each
_OWN_CHANNELS = 16  # kOwn of channels.cu


def chunk_size(k: Spec) -> int:
    """So that a tile of keys has at most 16 KiB. It shapes saved tensors, so no GPU has a say."""
    return (128 if depth_of(k) <= 128 else 64) // k.dtype.itemsize if k.dtype.itemsize < 8 else 16


def saved_specs(k: Spec, v: Spec, cu_seqlens: Spec | None) -> tuple[Spec, Spec]:
    """Of each chunk's Factors and Solved."""
    (batch, length, heads, _), size = v.shape, chunk_size(k)
    chunks = batch, count_chunks(length, size, cu_seqlens), heads
    return Spec((*chunks, _FACTORS, size), k.dtype.wide), Spec((*chunks, 2, size, size), k.dtype)


class _Keys(NamedTuple):
    """As the sweeps take them. With a decay for each channel, that has been applied."""

    q: Ref
    k: Ref
    written: Ref | None = None
    decays: Ref | None = None


def _by_head(shares: Shares) -> Ref:
    batch, length, heads, parts, columns = shares.room.shape
    return shares.room.reshape(batch, length, heads * parts, columns)


class Chunked:
    def __init__(
        self, p: Builder, s: Problem, sequences: Sequences, factors: Ref | None, solved: Ref | None
    ) -> None:
        self.p, self.s, self.sequences = p, s, sequences
        self.dtype, self.wide, self.heads = s.v.dtype, s.v.dtype.wide, s.v.shape[2]
        self.size, self.depth = chunk_size(s.k), depth_of(s.k)
        self.count = sequences.chunks(self.size) * self.heads
        self.factors = factors or p.empty((self.count, _FACTORS, self.size), self.wide)
        self.solved = solved or p.empty((self.count, 2, self.size, self.size), self.dtype)
        self.q, self.k, self.v = (in_whole_packs(p, x) for x in (s.q, s.k, s.v))
        numbers = f"{self.size}, {self.depth}, {int(s.per_channel)}"
        self.rule = f"delta::Rule<{self.dtype.ctype}, {numbers}>"
        self.wgmma = int(p.gpu.arch == "sm_90a" and self.dtype.itemsize == 2)

    def forward(self, before: Ref | None, output: Ref, after: Ref | None) -> None:
        p, s = self.p, self.s
        g = None if s.per_channel else s.g
        products = None if g else p.empty((self.count, 2, self.size, self.size), self.wide)
        keys = self._keys(products)
        types = f"{self.rule}, {(g or s.beta).dtype.ctype}, {s.beta.dtype.ctype}"
        p.launch(
            Kernel("delta/prepare.cu", f"delta::prepare<{types}>"),
            self.count,
            2 * self.size,
            *(self._rule(self.q, self.k), strided(g, 3), strided(s.beta, 3), products),
        )
        shares = self._shares(output)
        self._sweep("kOutputs", keys, self.v, _by_head(shares), before, after)
        self._add_up(shares)

    def backward(
        self,
        before: Ref | None,
        grad: Ref,
        grad_state: Ref | None,
        dq: Ref,
        dk: Ref,
        dv: Ref,
        dg: Ref,
        d_beta: Ref,
        d_before: Ref | None,
    ) -> None:
        p, s, keys = self.p, self.s, self._keys(None)
        grad, errors = in_whole_packs(p, grad), p.empty(self.v.shape, self.dtype)
        states = [p.empty((self.count, dv.shape[3], self.depth), self.dtype) for _ in range(2)]
        summed = max(n for n in range(1, _MOST_SUMMED + 1) if s.sharing % n == 0)
        parts = s.sharing if s.per_channel else s.sharing // summed
        shares = self._shares(dq, parts), self._shares(dk, parts), self._shares(dv)
        q_room, k_room, v_room = map(_by_head, shares)
        self._sweep("kErrors", keys, self.v, errors, before, None, states[0])
        self._sweep("kGradients", keys, grad, v_room, grad_state, d_before, states[1])

        handed = (self.count, self.size, 3 * self.depth + 2 * self.size)
        undecayed = p.empty(handed, self.dtype) if s.per_channel else None
        block, results = Tiling(64, self.depth), [self._tokens(x) for x in (q_room, k_room)]
        types = f"{self.rule}, {block.roles(p.gpu)}, {self.wgmma}"
        p.launch(
            Kernel("delta/gradients.cu", f"delta::gradients<delta::Gradients<{types}>>"),
            min(self.count, p.gpu.processors),
            block.threads,
            struct(
                self._rule(self.q, self.k),
                *map(self._tokens, (grad, v_room, errors)),
                *states,
                *results,
                *(strided(dg, 3), strided(d_beta, 3), undecayed),
                i32(self.count, dv.shape[3]),
            ),
            shared_bytes=block.shared_bytes(p.gpu),
        )
        if undecayed:
            rest = [i32(dv.shape[3]), *results, self._tokens(dg), strided(d_beta, 3)]
            self._by_channel("channel_gradients", struct(undecayed, *states, *rest))
        for each in shares:
            self._add_up(each)

    def _tokens(self, ref: Ref | None) -> Packed:
        return struct(heads_of(ref), self.heads // (ref.shape[2] or 1) or 1 if ref else 1)

    def _rule(self, q: Ref, k: Ref) -> Packed:
        s = self.s
        return struct(
            *(self.sequences.argument, i32(self.heads), s.normalises, number(s.scale, self.wide)),
            *(self._tokens(q), self._tokens(k), self.factors, self.solved),
        )

    def _shares(self, result: Ref, parts: int = 1) -> Shares:
        """Kernels write whole packs, and a head's parts as so many heads."""
        return Shares(self.p, result, 3, parts, padded_shape(result)[3], self.dtype)

    def _add_up(self, shares: Shares) -> None:
        if shares.in_workspace:  # tokens in no sequence are summed too
            self.sequences.clear_margins(self.p, 1, _by_head(shares))
        shares.add_up()

    def _keys(self, products: Ref | None) -> _Keys:
        if not self.s.per_channel:
            return _Keys(self.q, self.k)
        shape = *self.v.shape[:3], self.k.shape[3]
        rows = [self.p.empty(shape, self.dtype) for _ in range(3)]
        decays = self.p.empty((self.count, self.depth), self.wide)
        self._by_channel("decay_channels", struct(*map(self._tokens, rows), decays, products))
        return _Keys(rows[0], rows[1], rows[2], decays)

    def _by_channel(self, name: str, argument: Argument) -> None:
        g = self.s.g
        g = in_whole_packs(self.p, g.to(self.wide) if g.dtype.itemsize > self.wide.itemsize else g)
        self.p.launch(
            Kernel("delta/channels.cu", f"delta::{name}<{self.rule}, {g.dtype.ctype}>"),
            self.count,
            self.size * self.depth // _OWN_CHANNELS,
            *(self._rule(self.q, self.k), self._tokens(g), argument),
            shared_bytes=3 * self.size * self.depth * self.wide.itemsize,
        )

    def _consumers(self) -> int:
        """Two share a stage, and cover each other's latencies. But they halve the blocks, and have
        the registers only where the producer can give up its own."""
        blocks = self.sequences.number * self.heads * ceil_div(self.v.shape[3], 64)
        fits = self.wgmma and self.depth <= 128 and self.v.shape[3] > 64
        return 2 if fits and blocks > self.p.gpu.processors else 1

    def _sweep(
        self,
        what: str,
        keys: _Keys,
        values: Ref,
        results: Ref,
        first: Ref | None,
        last: Ref | None,
        checkpoints: Ref | None = None,
    ) -> None:
        p, block, size = self.p, Tiling(64, self.size, self._consumers()), self.s.v.shape[3]
        types = f"{self.rule}, {block.roles(p.gpu)}, {self.wgmma}, delta::{what}"
        p.launch(
            Kernel("delta/sweeps.cu", f"delta::sweep<delta::Sweep<{types}>>"),
            self.sequences.number * self.heads * ceil_div(size, block.height),
            block.threads,
            struct(
                self._rule(keys.q, keys.k),
                *(*map(self._tokens, (values, keys.written, results)), keys.decays, checkpoints),
                *(strided(first and first.to(self.wide), 4), strided(last, 4)),
                i32(self.s.k.shape[3], size),
            ),
            shared_bytes=block.shared_bytes(p.gpu),
        )
