"""A user's op file, with each field read and checked against the others."""

import ast
import keyword
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from baracuda_core import catalog
from baracuda_core.backends.cuda.compiler import source_digest
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError, RegistryError, require
from baracuda_core.base.spec import Spec
from baracuda_core.catalog import limits
from baracuda_core.catalog.expressions import Program, items
from baracuda_core.catalog.op import expand_dtypes
from baracuda_core.catalog.op_files.declarations import declarations, number
from baracuda_core.catalog.op_files.launch import UserLaunch
from baracuda_core.catalog.op_files.schema import read_op_file
from baracuda_core.catalog.op_files.shapes import Pattern, Sizes
from baracuda_core.catalog.surface import SUBMODULES

_OP_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_NOT_OPS = {*SUBMODULES, "enable", "fuse", "nn", "optim", "parallel", "patch", "vjp"}  # adapters'
_RESERVED = ("T", "batch", "arguments", "dispatch", "general", "grad", "op", "ops")
_KEYWORDS = ("out", "prefer", "device", "inplace")  # that ops give a meaning to
_USUAL_SIZES = ({"batch": 5, "": 37}, {"batch": 1, "": 1}, {"batch": 3, "": 1100})
_USUAL_ELEMENTS = 2**22


class Definition:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, read_op_file(path)
        self.name, self.dtypes = self.file.name, expand_dtypes(self.file.dtypes)
        with self.field("name"):
            self._check_name()
        with self.field("signature"):
            self._read_signature()
        with self.field("outputs"):
            self._read_outputs()
        with self.field("source"):
            self.source, self.digest = self._read_source()
        self._read_launches()
        with self.field("reference"):
            self.reference = Program(self.file.reference, {*self.sizes, *self.names, "T"})
        with self.field("samples"):
            written = [self._fitted(sample, _USUAL_SIZES[0]) for sample in self.file.samples]
            self.samples = written or [self._fitted({}, usual) for usual in _USUAL_SIZES]
        if written:
            self.require_testable()
        with self.field("domain"):
            self.domain = {name: self._range(name, text) for name, text in self.file.domain.items()}

    @contextmanager
    def field(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RegistryError, ArgumentValueError, OSError) as error:
            raise RegistryError(f"{self.path}: {name}: {error}") from None

    def _read_source(self) -> tuple[Path | None, str]:
        """With its digest."""
        if self.file.source is None:
            if self.file.forward or self.file.backward:
                raise RegistryError(
                    "a launch needs its .cu file; a `reference` alone needs neither"
                )
            return None, ""
        source = (self.path.parent / self.file.source.replace("\\", "/")).resolve()
        if not source.is_file():
            raise RegistryError(f"there is no file {source}")
        if source.stat().st_size > limits.SOURCE_BYTES:
            raise RegistryError(f"the file has more than {limits.SOURCE_BYTES >> 20} MiB")
        try:
            return source, source_digest.__wrapped__(source)
        except RecursionError:
            raise RegistryError("its includes nest too deep") from None

    def _check_name(self) -> None:
        if not _OP_NAME.fullmatch(self.name) or keyword.iskeyword(self.name):
            raise RegistryError(f"{self.name!r} is not a lower-case name such as my_norm")
        if self.name in catalog.names() or self.name in _NOT_OPS:
            raise RegistryError(f"Baracuda has its own {self.name}; call yours my_{self.name}")

    def _read_signature(self) -> None:
        self.declared = declarations(self.file.signature)
        self.names = [declared.name for declared in self.declared]
        if taken := [name for name in self.names if name in _KEYWORDS]:
            raise RegistryError(f"{taken[0]}= has a meaning for all ops; use another name")
        self.inputs = {n: kind for n, kind, _ in self.declared if isinstance(kind, Pattern)}
        self.numbers = {n: kind for n, kind, _ in self.declared if isinstance(kind, str)}
        self.floats = [name for name, kind in self.numbers.items() if kind == "float"]
        self.axes = [*dict.fromkeys(n for p in self.inputs.values() for n in p.names)]
        self.sizes = {*self.axes, *self.numbers} - {*self.floats}
        self.axes = [name for name in self.axes if name not in self.numbers]
        self.typed = [name for name, pattern in self.inputs.items() if pattern.dtype is None]
        if not self.typed:
            raise RegistryError("some tensor must have the dtype T")
        for pattern in self.inputs.values():
            pattern.check(self.sizes)
        _require_distinct([*self.names, *(name for name in self.axes if name != "batch")])

    def _read_outputs(self) -> None:
        declared = declarations(self.file.outputs)
        self.outputs = {n: kind for n, kind, _ in declared if isinstance(kind, Pattern)}
        if len(self.outputs) < len(declared):
            raise RegistryError("each must be a tensor, with a name of its own")
        for pattern in self.outputs.values():
            pattern.check(self.sizes)
        _require_distinct([*self.names, *{*self.axes} - {"batch"}, *self.outputs])

    def _with_gradients(self, patterns: Mapping[str, Pattern]) -> list[str]:
        inexact = any(dtype.inexact for dtype in self.dtypes)
        return [n for n, p in patterns.items() if (p.dtype.inexact if p.dtype else inexact)]

    def _read_launches(self) -> None:
        self.sources = self._with_gradients(self.inputs)
        self.sinks = self._with_gradients(self.outputs)
        scalars = self.sizes, self.floats
        self.forward = self.backward = None
        if not self.source:
            return
        with self.field("forward"):
            if not (fields := self.file.forward):
                raise RegistryError("a file with a `source` needs this launch")
            self.forward = UserLaunch(fields, self.source, self.inputs, self.outputs, *scalars)
        if self.file.backward:
            with self.field("backward"):
                if not self.sources or not self.sinks:
                    raise RegistryError("it needs a floating-point input and output")
                reads = [*self.inputs, *self.outputs, *(f"grad_{name}" for name in self.sinks)]
                writes = [f"grad_{name}" for name in self.sources]
                self.backward = UserLaunch(self.file.backward, self.source, reads, writes, *scalars)

    def _sample(self, given: Mapping[str, str], usual: Mapping[str, int]) -> dict[str, Any]:
        # Axes differ in length, so that a kernel that confuses two is caught.
        values = {n: usual.get(n, usual[""] // (k + 1) + k) for k, n in enumerate(self.axes)}
        values.update((n, default) for n, _, default in self.declared if n in self.numbers)
        for name, text in given.items():
            if name not in values:
                raise RegistryError(f"{name!r} is not known here; use {', '.join(values)}")
            values[name] = number(name, self.numbers.get(name, "int"), text)
            if name in self.axes and values[name] < 0:
                raise RegistryError(f"{name} is a size, and cannot be negative")
        if unset := [name for name, value in values.items() if value is None]:
            raise RegistryError(f"each needs a value for {', '.join(unset)}")
        return values

    def _costs(self, sample: Mapping[str, Any]) -> tuple[int, int]:
        """The elements of a sample's largest tensor, and the threads of its largest launch."""
        sizes, elements, threads = _sizes(sample), 0, 0
        with suppress(ArgumentValueError):  # a size that has no value is the call's error
            for pattern in (*self.inputs.values(), *self.outputs.values()):
                elements = max(elements, limits.extent(sizes.shape(pattern)))
            for launch in filter(None, (self.forward, self.backward)):
                threads = max(threads, limits.extent(sum(launch.geometry(sizes), ())))
        return elements, threads

    def _fitted(self, given: Mapping[str, str], usual: Mapping[str, int]) -> dict[str, Any]:
        """The usual sizes shrink where there are many axes."""
        sample = self._sample(given, usual)
        most = limits.SAMPLE_ELEMENTS if given else _USUAL_ELEMENTS
        if usual[""] > 1 and self._costs(sample)[0] > most:
            return self._fitted(given, {**usual, "": usual[""] // 2})
        return sample

    def require_testable(self) -> None:
        with self.field("samples"):
            for elements, threads in map(self._costs, self.samples):
                most = limits.SAMPLE_ELEMENTS
                require(elements <= most, f"one has a tensor of more than {most:,} elements")
                most = limits.SAMPLE_THREADS
                require(threads <= most, f"one's grid has more than {most:,} threads")

    def specs(self, dtype: DType, sample: Mapping[str, Any], device: str) -> dict[str, Any]:
        """A sample's arguments."""
        sizes, found = _sizes(sample), dict(sample)
        for name, pattern in self.inputs.items():
            found[name] = Spec(sizes.shape(pattern), pattern.dtype or dtype, None, device)
            require(
                min(found[name].shape, default=0) >= 0, f"a sample gives {name} a negative size"
            )
        return {name: found[name] for name in self.names}

    def _range(self, name: str, text: str) -> list[Program]:
        ends = items(text)
        if name not in self.inputs or len(ends) != 2:
            raise RegistryError(f"{name}: give [low, high] for one of {', '.join(self.inputs)}")
        if any(isinstance(node, ast.Call) for end in ends for node in ast.walk(end)):
            raise RegistryError(f"{name}: use numbers, sizes and operators")
        return [Program(ast.unparse(end), {*self.sizes, *self.floats}) for end in ends]


def _sizes(sample: Mapping[str, Any]) -> Sizes:
    return Sizes((sample.get("batch", 1),), dict(sample))


def _require_distinct(names: list[str]) -> None:
    for name in names:
        if name in _RESERVED or name.startswith(("_", "grad_")) or not name.isascii():
            raise RegistryError(
                f"{name!r} cannot be used; names are ASCII, begin with neither _ nor grad_, and "
                f"are none of {', '.join(_RESERVED)}"
            )
        if names.count(name) > 1:
            raise RegistryError(f"{name!r} stands for two things")
