"""The files of a checkout that are derived from the registry: type stubs and the op reference."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from baracuda_core import catalog
from baracuda_core.base import paths
from baracuda_core.catalog import signature
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.surface import CORE, CUPY, JAX, SUBMODULES, TORCH, Surface
from baracuda_core.cli.browse import coverage_rows, heading
from baracuda_core.planning.gradients import underived_inputs

_NOTICE = "Generated from the registry by scripts/generate."
_PREFERENCE = "from baracuda_core.base.preference import Preference"
_QUANT_TENSOR = "from baracuda_core.api.quant_tensor import QuantTensor"
_IMPORTS = {
    CORE: [_PREFERENCE, "from baracuda_core.api.tensor import Tensor"],
    TORCH: [
        "from torch import Tensor",
        "",
        _PREFERENCE,
        "from baracuda_torch.fusing import fuse as fuse",
        "from baracuda_torch.patching import patch as patch",
        "from baracuda_torch.patching import unpatch as unpatch",
        "from baracuda_torch.routing import enable as enable",
    ],
    JAX: ["from jax import Array", "", _PREFERENCE, "from baracuda_jax.fusing import fuse as fuse"],
    CUPY: [
        "from cupy import ndarray",
        "",
        _PREFERENCE,
        "from baracuda_cupy.front import fuse as fuse",
        "from baracuda_cupy.front import vjp as vjp",
    ],
}


def _definition(surface: Surface, op: Op, name: str) -> str:
    own, synonyms = {p.name: p for p in surface.parameters(op)}, surface.synonyms(op)
    for other, meant in synonyms.items():
        own[other] = own[meant]._replace(name=other, default="...", keyword_only=True)
    optional = False  # a synonym may stand for a parameter, so that and all after it are optional
    for p in op.parameters:
        if (optional := optional or p.name in synonyms.values()) and p.default is None:
            own[p.name] = p._replace(default="...")
    parameters = signature.declaration((*own.values(),), surface.annotation)
    result = surface.result_type if op.formula and len(op.results) == 1 else "Any"
    return f"def {name}({parameters}) -> {result}: ..."


def stub(surface: Surface) -> str:
    ops = sorted(catalog.all_ops(), key=lambda op: op.name)
    # An op may take the name of a built-in type.
    definitions = [
        _definition(surface, op, op.name).replace("| complex", "| builtins.complex") for op in ops
    ]
    lines = [f"# {_NOTICE}"]
    if any("builtins." in definition for definition in definitions):
        lines.append("import builtins")
    lines += ["from collections.abc import Callable, Sequence", "from typing import Any"]
    modules = (f"from {surface.module} import {name} as {name}" for name in surface.lazy_modules)
    weights = [_QUANT_TENSOR] * any("QuantTensor" in definition for definition in definitions)
    ours = sorted([*weights, *modules, *(line for line in _IMPORTS[surface] if "baracuda" in line)])
    lines += ["", *(line for line in _IMPORTS[surface] if line not in ours), *ours, ""]
    lines += definitions
    for prefix in SUBMODULES:
        lines += ["", f"class {prefix}:"]
        members = (op.name for op in ops if op.name.startswith(f"{prefix}_"))
        lines += [f"    {name.partition('_')[2]} = staticmethod({name})" for name in members] or [
            "    ..."
        ]
    return "\n".join(lines) + "\n"


def _missing_gradients(op: Op) -> list[str]:
    if not op.differentiable:
        return ["No gradient."]
    scalars = {parameter.name for parameter in op.of_type("Scalar")}
    names = underived_inputs(op) & {*op.entry.no_gradient, *scalars}
    notes = [f"No gradient for {', '.join(n for n in op.names if n in names)}."] * bool(names)
    return notes + ["No gradient through what it writes."] * bool(op.entry.stored)


def reference() -> str:
    header, rows = coverage_rows(catalog.all_ops())
    cells: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    lines = ["# Ops", "", f"{_NOTICE} `baracuda show OP` adds an op's SKUs.", ""]
    lines += ["Ops served, by family, architecture and dtype:", ""]
    lines += [f"| {' | '.join(map(str, row))} |" for row in cells]
    ordered = sorted(catalog.all_ops(), key=lambda op: (op.family, op.name))
    for family, ops in groupby(ordered, lambda op: op.family):
        lines += ["", f"## {family}", ""]
        for op in ops:
            notes = [op.entry.doc, *op.entry.departures]
            notes += [f"Writes to {', '.join(op.entry.mutates)}."] * bool(op.entry.mutates)
            notes += ["It waits for the device."] * op.entry.synchronizes
            notes += _missing_gradients(op)
            lines += [f"- `{heading(op)}`  ", f"  {' '.join(' '.join(notes).split())}"]
    return "\n".join(lines) + "\n"


def generated_files() -> dict[Path, str]:
    root = paths.REGISTRY.parent
    files = {root / "adapters" / s.module / "__init__.pyi": stub(s) for s in (TORCH, JAX, CUPY)}
    return {**files, root / "baracuda_core/ops.pyi": stub(CORE), root / "docs/ops.md": reference()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
