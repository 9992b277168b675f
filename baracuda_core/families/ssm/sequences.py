"""Where a recurrence finds its sequences: the rows of a batch, or runs of one packed row."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int32
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.ssm.operands import instance, strided
from baracuda_core.ir.functions import Array

_THREADS = 256
_MOST_TOKENS = 2**30  # kernels count them in 32 bits, and round up to whole segments


def count_sequences(arguments: Mapping[str, Any], batch: int) -> int:
    """Checks `cu_seqlens`."""
    given: Spec | None = arguments["cu_seqlens"]
    if given is None:
        return batch
    checks.indices(cu_seqlens=given)
    if given.ndim != 1 or given.shape[0] == 0:
        raise checks.bad_shape("cu_seqlens", given, "be (sequences + 1,)")
    require(batch == 1, f"the batch is {batch}; with 'cu_seqlens' it must be 1")
    return given.shape[0] - 1


def count_chunks(length: int, size: int, cu_seqlens: Spec | None) -> int:
    """Room for the chunks of one row, in the numbering of Sequences::of."""
    return length // size + cu_seqlens.shape[0] - 1 if cu_seqlens else (length + size - 1) // size


class Sequences(NamedTuple):
    """As in sequence.cuh."""

    number: int
    length: int  # of a row
    offsets: Ref | None  # int32: number + 1 boundaries in order, then whether those given were bad

    @staticmethod
    def of(p: Builder, cu_seqlens: Ref | None, batch: int, length: int) -> "Sequences":
        """Bad boundaries raise, and leave every sequence empty."""
        require(length <= _MOST_TOKENS, f"the length is {length}; the most is {_MOST_TOKENS}")
        if cu_seqlens is None:
            return Sequences(batch, length, None)
        offsets = p.empty((cu_seqlens.size + 1,), int32)
        made = Sequences(cu_seqlens.size - 1, length, offsets)
        fault = p.fault("'cu_seqlens' holds {}, which is out of order or outside the tensor")
        if p.on_host:
            p.host(_check_on_host, cu_seqlens, length, fault, offsets)
        else:
            kernel = instance("sequences", "check_offsets", cu_seqlens.dtype)
            given = strided(cu_seqlens, 1), i32(made.number), i32(length), p.raising(fault)
            p.launch(kernel, 1, _THREADS, *given, offsets)
        return made

    @property
    def argument(self) -> Packed:
        return struct(self.offsets, i32(self.number, self.length))

    def chunks(self, size: int) -> int:
        """Room for the chunks of all rows."""
        if self.offsets:
            return self.length // size + self.number
        return self.number * count_chunks(self.length, size, None)

    def clear_margins(self, p: Builder, axis: int, *tensors: Ref | None) -> None:
        """Zeros the tokens, along `axis`, that are in no sequence. After bad boundaries that is
        all of them, and they are NaN."""
        for ref in filter(None, tensors if self.offsets else ()):
            if p.on_host:
                p.host(_clear_on_host, self.offsets, ref.movedim(axis, 0))
            elif ref.size:
                self._fill(p, "clear_margins", ref.movedim(axis, 0).squeeze(1))

    def poison_if_bad(self, p: Builder, state: Ref | None) -> None:
        """Makes a dense state NaN after bad boundaries, from which only a GPU goes on."""
        if self.offsets and state and state.size and not p.on_host:
            self._fill(p, "poison_if_bad", state.reshape(state.size))

    def _fill(self, p: Builder, name: str, ref: Ref) -> None:
        kernel = instance("sequences", name, ref.dtype)
        ref = ref.reshape(*ref.shape, *[1] * (3 - ref.ndim))
        token = layout.shape_argument("i64", ref.shape[:0:-1])
        blocks = min(p.gpu.processors, ref.size // _THREADS + 1)
        p.launch(kernel, blocks, _THREADS, self.argument, ref.shape[0], token, strided(ref, 3))


def runs_on_host(offsets: Array | None) -> Iterator[tuple[slice, slice]]:
    """The rows of the states and the steps of each packed sequence, or once all of both."""
    if offsets is None:
        yield slice(None), slice(0, None)
    else:
        for i, (first, end) in enumerate(pairwise(offsets[:-1].tolist())):
            yield slice(i, i + 1), slice(first, end)


def _check_on_host(given: Array, length: int, fault: tuple[Any, str], offsets: Array) -> None:
    if (bad := given[(given < np.r_[0, given[:-1]]) | (given > length)]).size:
        raise Fault(*fault).exception(bad[0])
    offsets[:-1], offsets[-1] = given, False


def _clear_on_host(offsets: Array, tokens: Array) -> None:
    tokens[: offsets[0]] = tokens[offsets[-2] :] = 0
