"""A user's definition as entries of the registry."""

from typing import Any, NamedTuple

from baracuda_core.catalog import limits
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.op_files.definition import Definition
from baracuda_core.catalog.schema import Entry

FAMILY = "custom"
KEPT = "grad__"  # marks an output among the backward pass's parameters, where `out` is taken


class UserOps(NamedTuple):
    public: Op
    exact: Op  # the reference alone, in any dtype
    backward: Op | None


def _op(found: Definition, name: str, more: list[str], traits: dict[str, Any], **fields: Any) -> Op:
    """`more` names tensors that come before the declared parameters."""
    parameters = [f"{name}: Tensor" for name in more] + [
        f"{name}: {kind if isinstance(kind, str) else 'Tensor'}"
        + ("" if default is None else f" = {default!r}")
        for name, kind, default in found.declared
    ]
    usual = {
        "signature": ", ".join(parameters),
        "doc": found.file.doc or f"The op of {found.path.name}.",
        "dtypes": found.file.dtypes,
        "dtype_from": found.typed[0],
        "outputs": list(found.outputs),
        "module": "op_files",
        "fuses": "within" if found.source else "recomputed",
    }
    entry = Entry(**{**usual, **fields}, traits={"definition": found, **traits})
    return Op(name, FAMILY, entry, found.path)


def ops_of(found: Definition, most_elements: int = limits.ELEMENTS) -> UserOps:
    name, traits = found.name, dict[str, Any](most_elements=most_elements)
    fields: dict[str, Any] = {"composite": "reference", "infer": "infer"}
    fields["gradient"] = "composite" if found.sources and found.sinks else None
    loose = {"composite": "reference", "gradient": fields["gradient"], "fuses": "within"}
    exact = _op(found, f"{name}__reference", [], traits, dtypes=["all"], serves=[name], **loose)
    if found.forward:
        # Nothing is known of the order in which a kernel adds, unless it never adds to zeros.
        kernel = {"backend": "kernel", "planner": "plan", "deterministic": not found.forward.zeroed}
        fields["skus"] = [kernel, {"backend": "composite", "planner": "reference"}]
    if not (launch := found.backward):
        return UserOps(_op(found, name, [], traits, **fields), exact, None)

    kept = [output for output in found.outputs if output in launch.named]
    backward = _op(
        found,
        f"{name}__backward",
        [*(KEPT + output for output in kept), *(f"grad_{output}" for output in found.sinks)],
        {"forward": exact},
        outputs=[f"grad_{source}" for source in found.sources],
        serves=[name],
        infer="infer_backward",
        skus=[
            {"backend": "kernel", "planner": "plan_backward", "deterministic": not launch.zeroed},
            {"backend": "composite", "planner": "baracuda_core.planning.gradients:adjoint"},
        ],
    )
    fields["gradient"] = "gradient"
    public = _op(found, name, [], {**traits, "backward": backward}, **fields)
    cotangents = ["grad", *(f"grad_{output}" for output in public.results[1:])]
    public.gradient.also_takes(*cotangents, *kept)
    return UserOps(public, exact, backward)
