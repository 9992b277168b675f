"""The launch of a user's kernel: read from the file, and added to a plan."""

import ast
import re
from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path

from baracuda_core.backends.arguments import Argument, i32, number
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import RegistryError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.syntax import quoted
from baracuda_core.catalog.expressions import checked_size, items
from baracuda_core.catalog.op_files.schema import LaunchFields
from baracuda_core.catalog.op_files.shapes import Sizes

_NAME = re.compile(r"([A-Za-z_]\w*(?:::\w+)*)\s*(?:<(.+)>)?", re.ASCII)
_MOST_BLOCKS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


class UserLaunch:
    def __init__(
        self,
        fields: LaunchFields,
        source: Path,
        reads: Collection[str],
        writes: Collection[str],
        sizes: Collection[str],
        floats: Collection[str],
    ) -> None:
        if not (match := _NAME.fullmatch(fields.kernel.strip())):
            raise RegistryError(f"kernel: {quoted(fields.kernel)} is no name such as my_kernel<T>")
        self.source, self.function = source, match[1]
        self.template = items(match[2]) if match[2] else []
        self.grid, self.block = items(fields.grid), items(fields.block)
        self.shared_bytes, *more = items(fields.shared_bytes)
        self.arguments = items(fields.arguments)
        self.zeroed = [*map(ast.unparse, items(fields.zeroed))] if fields.zeroed else []
        if len(self.grid) > 3 or len(self.block) > 3 or more:
            raise RegistryError("grid and block have up to three sizes, and shared_bytes one")

        for node in self.template:
            if ast.unparse(node) not in ("T", *dtypes.BY_NAME):
                checked_size(node, sizes)
        for node in (*self.grid, *self.block, self.shared_bytes):
            checked_size(node, sizes)
        for node in self.arguments:
            if isinstance(node, ast.Name):
                checked_size(node, {*sizes, *floats, *reads, *writes})
            else:
                checked_size(_narrowed(node) or node, sizes)
        self.named = {ast.unparse(node) for node in self.arguments}
        if unwritten := [name for name in writes if name not in self.named]:
            raise RegistryError(f"arguments: the kernel must write {', '.join(unwritten)}")
        if not set(self.zeroed) <= set(writes):
            raise RegistryError(f"zeroed: use only {', '.join(writes)}")

    def _instance(self, dtype: DType, sizes: Sizes) -> str:
        def written(node: ast.expr) -> str:
            text = ast.unparse(node)
            if text in sizes.values or not isinstance(node, ast.Name):
                return str(sizes.of(node)).lower()
            return dtypes.BY_NAME.get(text, dtype).ctype

        parts = ", ".join(map(written, self.template))
        return f"::{self.function}<{parts}>" if parts else f"::{self.function}"

    def geometry(self, sizes: Sizes) -> list[Shape]:
        """The grid and the block."""
        return [tuple(int(sizes.of(n)) for n in nodes) for nodes in (self.grid, self.block)]

    def add_to(self, p: Builder, dtype: DType, tensors: Mapping[str, Ref], sizes: Sizes) -> None:
        (grid, block), shared_bytes = self.geometry(sizes), sizes.of(self.shared_bytes)
        for name in self.zeroed:
            p.clear(tensors[name])
        if 0 in grid:
            return
        fits = all(0 < n <= most for n, most in zip(grid, _MOST_BLOCKS))
        require(fits, f"its grid is {grid}, beyond CUDA's {_MOST_BLOCKS}")
        fits = all(0 < n <= most for n, most in zip(block, _MOST_THREADS)) and prod(block) <= 1024
        require(fits, f"its block is {block}; it takes 1 to 1024 threads, and up to 64 along z")
        most = p.gpu.shared_bytes
        require(0 <= shared_bytes <= most, f"shared_bytes is {shared_bytes}; the GPU has {most}")

        passed = [_argument(p, node, dtype, tensors, sizes) for node in self.arguments]
        name, count = self._instance(dtype, sizes), len(passed)
        checks = [(f"kParameterCount<Launched> == {count}", f"arguments has {count} entries")]
        for k, (node, (_, ctype)) in enumerate(zip(self.arguments, passed)):
            text = ast.unparse(node)
            hint = f"; for an int, write int32({text})" * (ctype == "long long")
            message = f"argument {k + 1}, {text}, is passed as {ctype}{hint}"
            checks.append((f"kTakes<Launched, {k}, {ctype}>", message))
        prelude = f"#include <parameters.cuh>\nusing Launched = decltype(&{name});\n"
        prelude += "".join(f'static_assert({test}, "{message}");\n' for test, message in checks)
        kernel = Kernel(str(self.source), name, prelude)
        p.launch(kernel, grid, block, *(value for value, _ in passed), shared_bytes=shared_bytes)


def _narrowed(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Call(ast.Name("int32"), [size], []):
            return size
    return None


def _argument(
    p: Builder, node: ast.expr, dtype: DType, tensors: Mapping[str, Ref], sizes: Sizes
) -> tuple[Argument, str]:
    """And its type in C++."""
    text = ast.unparse(node)
    if text in tensors:
        return p.dense(tensors[text]), f"{tensors[text].dtype.ctype}*"
    if size := _narrowed(node):
        value = sizes.of(size)
        require(-(2**31) <= value < 2**31, f"{text} overflows: it is {value}")
        return i32(value), "int"
    value = sizes.of(node)
    if type(value) is float:
        real = dtypes.float64 if dtype.real is dtypes.float64 else dtypes.float32
        require(
            real.itemsize == 8 or not 3.4028235e38 < abs(value) < float("inf"),
            f"'{text}' overflows float32",
        )
        return number(value, real), "double" if real.itemsize == 8 else "float"
    require(-(2**63) <= value < 2**63, f"{text} overflows: it is {value}")
    return value, "bool" if type(value) is bool else "long long"
