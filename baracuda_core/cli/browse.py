"""`list`, `show` and `coverage`: what the registry holds."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any, get_args

import typer

from baracuda_core import catalog
from baracuda_core.backends.cuda.absent import TYPICAL, typical_gpu
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.catalog import signature
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.surface import docstring

Row = dict[str, Any]


def sku_rows(op: Op, archs: Sequence[str] = ("cpu", *TYPICAL)) -> Iterator[Row]:
    for sku in op.skus:
        for arch in archs:
            on_gpu = (
                arch != "cpu"
                and sku.backend != "numpy"
                and sku.serves(typical_gpu(arch).capability)
            )
            if not on_gpu and not (arch == "cpu" and "cpu" in sku.archs):
                continue
            for dtype in sku.dtypes:
                yield {
                    "op": op.name,
                    "family": op.family,
                    "dtype": dtype.name,
                    "arch": arch,
                    "backend": sku.backend,
                    "differentiable": op.differentiable and dtype.inexact,
                    "sku": sku.name,
                    "math": sku.entry.math,
                    "deterministic": sku.entry.deterministic,
                }


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[*map(str, row)] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _grouped(rows: Iterable[Row], *keys: str) -> Iterator[list[str]]:
    """A line for each SKU, with its architectures and dtypes gathered."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    for key, members in groups.items():
        archs = dict.fromkeys(row["arch"] for row in members)
        names = dict.fromkeys(dtypes.BY_NAME[row["dtype"]].ctype for row in members)
        yield [*key, " ".join(archs), " ".join(names)]


def _require_among(option: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise ArgumentValueError(f"--{option} is {value!r}; use one of {', '.join(sorted(known))}")


def list_skus(
    family: Annotated[str | None, typer.Option(help="Such as norm.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Such as bf16 or bfloat16.")] = None,
    arch: Annotated[str | None, typer.Option(help="cpu, or such as sm_90a.")] = None,
    backend: Annotated[str | None, typer.Option(help="Such as kernel or cublaslt.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object for each SKU.")] = False,
) -> None:
    """List the SKUs: op x dtype x arch x backend."""
    from baracuda_core.catalog.schema import SkuBackend

    _require_among("family", family, {op.family for op in catalog.listed()})
    _require_among("backend", backend, get_args(SkuBackend))
    archs = (
        ["cpu", *TYPICAL] if arch is None else [arch if arch == "cpu" else typical_gpu(arch).arch]
    )
    wanted = {"family": family, "dtype": dtype and dtypes.as_dtype(dtype).name, "backend": backend}
    rows = [
        row
        for op in catalog.listed()
        for row in sku_rows(op, archs)
        if all(value in (None, row[key]) for key, value in wanted.items())
    ]
    if as_json:
        print("[" + ",\n ".join(map(json.dumps, rows)) + "]")
    else:
        print(
            table(
                ["op", "family", "backend", "archs", "dtypes"],
                _grouped(rows, "op", "family", "backend"),
            )
        )


def heading(op: Op) -> str:
    return f"{op.name}({signature.declaration(op.parameters, lambda p: ' | '.join(p.types))})"


def show(op: Annotated[str, typer.Argument(help="Such as rms_norm.")]) -> None:
    """Show an op's signature, description and SKUs."""
    found = catalog.public(op)
    print(heading(found), docstring(found), sep="\n\n")
    print(f"\nFamily: {found.family}. Gradient: {'yes' if found.differentiable else 'no'}.\n")
    rows = (
        {**row, "deterministic": "yes" if row["deterministic"] else "no"} for row in sku_rows(found)
    )
    keys = "sku", "math", "deterministic"
    print(table([*keys, "archs", "dtypes"], _grouped(rows, *keys)))


def coverage_rows(ops: Sequence[Op]) -> tuple[list[str], list[list[object]]]:
    served = {(r["family"], r["arch"], r["dtype"], r["op"]) for op in ops for r in sku_rows(op)}
    counts, totals = Counter(key[:3] for key in served), Counter(op.family for op in ops)
    rows: list[list[object]] = []
    for family in sorted(totals):
        by_counts: dict[tuple[int, ...], list[str]] = {}
        for arch in ("cpu", *TYPICAL):
            by_counts.setdefault(
                tuple(counts[family, arch, d.name] for d in dtypes.ALL), []
            ).append(arch)
        rows += [
            [family, totals[family], " ".join(a), *(n or "-" for n in ns)]
            for ns, a in by_counts.items()
        ]
    return ["family", "ops", "archs", *(dtype.ctype for dtype in dtypes.ALL)], rows


def coverage() -> None:
    """Count the ops served, by family, dtype and arch."""
    print(table(*coverage_rows(catalog.listed())))
