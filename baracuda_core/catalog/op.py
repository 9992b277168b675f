"""An entry, resolved: its parameters, its hooks and its SKUs."""

import re
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    RegistryError,
    suggestion,
)
from baracuda_core.base.forks import cached_property
from baracuda_core.catalog import signature
from baracuda_core.catalog.hooks import Hook
from baracuda_core.catalog.signature import Parameter

if TYPE_CHECKING:
    from baracuda_core.catalog.schema import Entry, SkuEntry


# Which saved results a call makes: all, none, or those named.
Saved = bool | tuple[str, ...]
BUILTINS = {
    f.__name__: f for f in (bool, hasattr, int, isinstance, len, max, min, range, tuple, type)
}


@cache
def _compiled(expression: str) -> Any:
    return compile(expression, "<entry>", "eval")


def evaluated(expression: str, arguments: Mapping[str, Any]) -> Any:
    """Of one of our own entries. A user's file never reaches it."""
    return eval(_compiled(expression), {"__builtins__": BUILTINS}, arguments)


def expand_dtypes(names: Iterable[str]) -> tuple[DType, ...]:
    chosen = {d for name in names for d in dtypes.GROUPS.get(name) or [dtypes.BY_NAME[name]]}
    return tuple(dtype for dtype in dtypes.ALL if dtype in chosen)


class Sku:
    """One way to run an op, for each of its dtypes."""

    def __init__(self, op: "Op", backend: str, entry: "SkuEntry") -> None:
        self.op, self.backend, self.entry = op, backend, entry
        self.dtypes = expand_dtypes(entry.dtypes) if entry.dtypes else op.dtypes
        self.capability = int(entry.arch[3:].rstrip("a"))

    @cached_property
    def hook(self) -> Hook:
        with self.op.field("skus"):
            path = self.entry.planner or self.entry.function
            if not path or (self.entry.function and self.backend != "numpy"):
                raise RegistryError("each SKU needs a planner or, for numpy alone, a function")
            return Hook(path, self.op.entry.module, self.op.entry.traits)

    @property
    def name(self) -> str:
        """Unique within the op, and what a stored tuning result refers to."""
        path = str(self.entry.planner or self.entry.function).rpartition(":")[2]
        marks = [self.entry.math] * (self.entry.math != "ieee")
        marks += ["unordered"] * (not self.entry.deterministic)
        return ":".join([self.backend, path, *marks])

    @property
    def archs(self) -> tuple[str, ...]:
        on_gpu = (self.entry.arch,)
        return {"numpy": ("cpu",), "composite": ("cpu", *on_gpu)}.get(self.backend, on_gpu)

    def serves(self, capability: int) -> bool:
        """An arch with an `a` serves that capability alone; others serve all newer ones too."""
        exact = self.entry.arch.endswith("a")
        return capability == self.capability if exact else capability >= self.capability


class Op:
    def __init__(self, name: str, family: str, entry: "Entry", path: Path) -> None:
        self.name, self.family, self.entry, self.path = name, family, entry, path
        self.dtypes = expand_dtypes(entry.dtypes)
        with self.field(None):
            self.parameters = signature.parse(entry.signature)
        self.names = tuple(parameter.name for parameter in self.parameters)
        self.dynamic = tuple(p.name for p in self.parameters if p.keying != signature.STATIC)
        self.results = (*entry.outputs, *entry.saved)
        self.formula = entry.formula
        acts = entry.collective or entry.mutates or entry.dynamic_size or self.of_type("Generator")
        plain = entry.formula or entry.view or (entry.composite and not entry.skus and not acts)
        fuses = entry.fuses or ("recomputed" if plain else None)
        self.fuses_within = fuses is not None  # its composite is planned as one graph
        self.fuses = None if fuses == "within" else fuses  # and joins the graph of its caller
        self._require_traits_read()

    def _require_traits_read(self) -> None:
        unread, taken, hooks = [*self.entry.traits], set[str](), self.hooks()
        while unread := [name for name in unread if name not in taken]:
            if not (found := next(hooks, None)):
                hint = suggestion(unread[0], [*taken, *type(self.entry).model_fields])
                with self.field("traits"):
                    raise RegistryError(f"no function of this op takes {unread[0]!r}{hint}")
            taken.update(found[1].trait_names)

    def hooks(self) -> Iterator[tuple[str, Hook]]:
        """Each function that the entry names, with its field. Each is imported in its turn."""
        entry = self.entry
        if self.infer:
            yield "infer", self.infer
        if self.rows:
            yield "row", self.rows
        yield from (("planner" if s.entry.planner else "function", s.hook) for s in self.skus)
        stated = isinstance(entry.gradient, str) and entry.gradient not in ("composite", "derived")
        for field in ("composite", *["gradient"] * stated, "saved_gradient", "keeps"):
            if getattr(entry, field):
                yield field, getattr(self, field)
        if entry.dynamic_size:
            yield "dynamic_size", self.count
        yield from (("batch", self.hook("batch", b.function)) for b in entry.batch if b.function)

    def __repr__(self) -> str:
        return f"Op({self.name})"

    @contextmanager
    def field(self, name: str | None) -> Iterator[None]:
        """Says where a registry error arose."""
        try:
            yield
        except RegistryError as error:
            where = f"{self.path}: {self.name}: {name + ': ' if name else ''}"
            raise RegistryError(f"{where}{error}") from None

    def of_type(self, *types: str) -> list[Parameter]:
        return [p for p in self.parameters if not set(types).isdisjoint(p.types)]

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The parameters that broadcast and promote, in a formula op."""
        return tuple(parameter.name for parameter in self.of_type("Tensor", "Operand"))

    @cached_property
    def promotes(self) -> Sequence[str]:
        return self.entry.promotes or self.operands

    @cached_property
    def skus(self) -> tuple[Sku, ...]:
        """In order of preference, with those for the CPU last."""
        entries = self.entry.all_skus(self.operands)
        skus = [Sku(self, backend, entry) for entry in entries for backend in entry.backend]
        return tuple(sorted(skus, key=lambda sku: sku.backend == "numpy"))

    @cached_property
    def backends(self) -> frozenset[str]:
        return frozenset(sku.backend for sku in self.skus)

    def hook(self, field: str, path: str) -> Hook:
        with self.field(field):
            return Hook(path, self.entry.module, self.entry.traits)

    @cached_property
    def infer(self) -> Hook | None:
        """None where the composite's own ops say what it gives."""
        if "infer" in self.entry.model_fields_set:
            return self.hook("infer", self.entry.infer)
        if self.formula:
            return self.hook("infer", "map.entry:infer")
        return None if self.entry.composite and not self.entry.skus else self.hook("infer", "infer")

    @cached_property
    def rows(self) -> Hook | None:
        """`row` is an expression, or else names a function."""
        path = self.entry.row or ""
        return self.hook("row", path) if re.fullmatch(r"[\w.]+:\w+", path) else None

    @cached_property
    def composite(self) -> Hook:
        return self.hook("composite", self.entry.composite or "composite")

    @cached_property
    def gradient(self) -> Hook:
        return self.hook("gradient", str(self.entry.gradient))

    @cached_property
    def saved_gradient(self) -> Hook | None:
        path = self.entry.saved_gradient
        return self.hook("saved_gradient", path) if path else None

    @cached_property
    def count(self) -> Hook:
        assert self.entry.dynamic_size
        return self.hook("dynamic_size", self.entry.dynamic_size.count)

    @cached_property
    def keeps(self) -> Hook | None:
        return self.hook("keeps", self.entry.keeps) if self.entry.keeps else None

    @cached_property
    def compares(self) -> bool:
        """Whether its gradient reads both an argument and an output, as a maximum's does."""
        if self.formula or self.keeps or self.entry.gradient in (None, "composite"):
            return False
        read = {*self.gradient.names}
        return bool(read & {*self.entry.outputs} and read & {*self.dynamic, "arguments"})

    @property
    def differentiable(self) -> bool:
        return self.entry.gradient is not None

    @property
    def keeps_statistics(self) -> bool:
        """Whether what it mutates is running statistics, which have no history."""
        return self.differentiable and not self.entry.stored

    def is_kept(self, name: str, needs: Collection[str]) -> bool:
        """Whether the gradients of the parameters `needs` may read this argument or result."""
        readers = self.entry.kept_for.get(name)
        if readers is None:
            return True
        return any(n in readers for n in needs) and not any(f"not {n}" in readers for n in needs)

    def saved_for(self, owners: Sequence[str], wanted: Sequence[bool]) -> Saved:
        """What a call saves, given the parameter of each tensor and whether it is wanted."""
        needs = [*compress(owners, wanted)]
        names = tuple(name for name in self.entry.saved if self.is_kept(name, needs))
        return self.differentiable and (len(names) == len(self.entry.saved) or names)

    def asked(self, results: Sequence[Any], saved: Saved) -> list[Any]:
        """One entry for each of `self.results`, with None for those that the call does not make."""
        if saved is True:
            return [*results]
        count, names = len(self.entry.outputs), saved or ()
        rest = zip(self.entry.saved, results[count:])
        return [*results[:count], *[x if name in names else None for name, x in rest]]

    def check(self, arguments: Mapping[str, Any], kind: str) -> None:
        entry = self.entry
        for checks, error in (
            (entry.checks, ArgumentValueError),
            (entry.type_checks, ArgumentTypeError),
        ):
            for condition, message in checks.items():
                if not evaluated(condition, scope := {**arguments, "kind": kind}):
                    raise error(message.format_map(scope))

    def is_stateful(self, arguments: Mapping[str, Any]) -> bool:
        """Whether this call writes to what the op `mutates`, and draws random numbers."""
        flag = self.entry.stateful_if
        if flag is None:
            return True
        if flag.startswith("not "):
            return arguments[flag.removeprefix("not ")] is None
        if flag in (parameter.name for parameter in self.of_type("Tensor")):
            return arguments[flag] is not None
        return bool(arguments[flag])

    def has_keys(self, arguments: Mapping[str, Any]) -> bool:
        """Whether its generators are given if it draws, and None if it does not."""
        keys = [arguments[parameter.name] for parameter in self.of_type("Generator")]
        return all((key is not None) == self.is_stateful(arguments) for key in keys)

    def is_unsized(self, arguments: Mapping[str, Any]) -> bool:
        """Whether the size of its result must still be read from the data."""
        size = self.entry.dynamic_size
        return bool(size and size.is_open(arguments[size.parameter]))

    def mutated(self, arguments: Mapping[str, Any]) -> Sequence[str]:
        return self.entry.mutates if self.is_stateful(arguments) else ()

    @cached_property
    def arguments(self) -> Callable[..., tuple[Any, ...]]:
        """Binds a Python call: its arguments in the order of `parameters`, with the defaults."""
        declared = signature.declaration(self.parameters, lambda _: "")
        values = "".join(f"{name}, " for name in self.names)
        scope: dict[str, Any] = {}
        lines = *signature.prologue(self.parameters), f"return ({values})"
        exec("\n ".join([f"def {self.name}({declared}):", *lines]), scope)
        function: Callable[..., tuple[Any, ...]] = scope[self.name]
        return function

    @cached_property
    def _result_type(self) -> Any:
        return namedtuple(self.name, self.entry.outputs)

    def public(self, results: Sequence[Any]) -> Any:
        """What a caller gets of the op's results: the outputs that are not None."""
        outputs = [tuple(r) if type(r) is list else r for r in results[: len(self.entry.outputs)]]
        present = [output for output in outputs if output is not None]
        if len(present) <= 1:
            return present[0] if present else None
        return self._result_type(*outputs) if len(present) == len(outputs) else tuple(present)
