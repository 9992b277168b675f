"""`explain`: which SKU serves a call, and why each other does not."""

import re
from typing import Annotated

import typer

from baracuda_core import backends, catalog
from baracuda_core.api import tuning
from baracuda_core.api.plans import draft
from baracuda_core.backends.cuda.absent import AbsentGpu, typical_gpu
from baracuda_core.backends.steps import Calls, Launch
from baracuda_core.base.errors import ArgumentTypeError, UnsupportedError
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.trees import leaves
from baracuda_core.planning import notation
from baracuda_core.planning.selection import precision, refusal


def explain(
    op: Annotated[str, typer.Argument(help="Such as rms_norm.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="Tensors as 'bf16[32,4096]', literals, name=value.")
    ] = None,
    arch: Annotated[str | None, typer.Option(help="cpu, or a GPU that need not be here.")] = None,
    backend: Annotated[str | None, typer.Option(help="Allow only this backend.")] = None,
    deterministic: Annotated[bool, typer.Option("--deterministic")] = False,
    allow_tf32: Annotated[bool, typer.Option("--allow-tf32")] = False,
    batch_invariant: Annotated[bool, typer.Option("--batch-invariant")] = False,
) -> None:
    """Say which SKU serves a call, and why each other was refused."""
    found = catalog.public(op)
    device = backends.default_device() if arch is None else "cpu" if arch == "cpu" else "cuda:0"
    absent = None if arch in (None, "cpu") else AbsentGpu(typical_gpu(str(arch)))
    args, kwargs = [], {}
    for text in arguments or ():
        if match := re.fullmatch(r"(\w+)=(.*)", text):
            kwargs[match[1]] = notation.read(match[2], device)
        else:
            args.append(notation.read(text, device))
    if "device" in found.names:
        kwargs["device"] = device
    if "normalized_shape" in found.names and len(args) == 1 and isinstance(args[0], Spec):
        kwargs.setdefault("normalized_shape", args[0].shape[-1:])
    try:
        values = found.arguments(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(f"{error}; see `baracuda show {found.name}`") from None

    prefer = Preference(backend, deterministic, allow_tf32, batch_invariant=batch_invariant)
    try:
        blueprint = draft(found, values, prefer, absent)
    except UnsupportedError as error:
        for sku, reason in error.verdicts:
            print(f"refused  {sku.name}: {reason}")
        raise
    call, built, verdicts = blueprint.call, blueprint.builder, dict(blueprint.assembly.verdicts)
    outputs = leaves(call.results[: len(found.entry.outputs)])
    target = built.backend.gpu.arch if built.backend.gpu else "cpu"
    print(f"{found.name} in {call.dtype} on {target} gives", ", ".join(map(repr, outputs)))
    for sku in found.skus:
        reason = verdicts.get(
            sku, refusal(sku, call.dtype, built.backend, prefer) or "an earlier SKU serves"
        )
        print(f"chosen   {sku.name}" if reason is None else f"refused  {sku.name}: {reason}")
    if isinstance(call.results[0], View):
        print("the result is a view, so nothing runs")
    print(
        "precision:",
        ", ".join(f"{k} {v}" for k, v in precision(blueprint.assembly.chosen)._asdict().items()),
    )
    print(f"workspace: {built.workspace_bytes} bytes")
    for step in built.steps:
        if isinstance(step, Launch):
            name = (
                step.kernel.name if len(step.kernel.name) < 70 else f"{step.kernel.name[:66]}...>"
            )
            print(f"launch {name} grid {step.grid} block {step.block} cluster {step.cluster}")
        elif isinstance(step, Calls):
            print("call", *(made.symbol for made in step.calls))
    if result := tuning.stored(blueprint):
        print(f"with autotune: {result['sku']}, algorithm {result['algorithm']}")
        for candidate, seconds in result.get("seconds", {}).items():
            print(f"  {candidate}: {1e6 * seconds:.1f} us")
