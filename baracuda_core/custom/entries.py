"""A user's definition as entries of the registry."""

from typing import Any, NamedTuple

from baracuda_core.catalog.op import Op
from baracuda_core.catalog.schema import Entry
from baracuda_core.custom.definition import Definition
from baracuda_core.custom.hooks import KEPT

FAMILY = "custom"
_HOOKS = "baracuda_core.custom.hooks"


class UserOps(NamedTuple):
    public: Op
    exact: Op  # the reference alone, in any dtype
    backward: Op | None


def _op(found: Definition, name: str, more: list[str], **fields: Any) -> Op:
    """`more` names tensors that come before the declared parameters."""
    parameters = [f"{name}: Tensor" for name in more] + [
        f"{name}: {kind if isinstance(kind, str) else 'Tensor'}"
        + ("" if default is None else f" = {default!r}")
        for name, kind, default in found.declared
    ]
    usual = {
        "signature": ", ".join(parameters),
        "doc": found.file.doc or f"The kernel of {found.source.name}.",
        "dtypes": found.file.dtypes,
        "dtype_from": found.typed[0],
        "outputs": list(found.outputs),
        "module": _HOOKS,
    }
    op = Op(name, FAMILY, Entry(**{**usual, **fields}), found.path)
    op.traits = {"definition": found}
    return op


def ops_of(found: Definition) -> UserOps:
    name, launch = found.name, found.backward
    gradient = "composite" if found.sources and found.sinks else None
    by_reference = {"composite": "reference", "gradient": gradient}
    exact = _op(found, f"{name}__reference", [], dtypes=["all"], serves=[name], **by_reference)
    # Nothing is known of the order in which a user's kernel adds, unless it never adds to zeros.
    kernel = {"backend": "kernel", "planner": "plan", "deterministic": not found.forward.zeroed}
    skus = [kernel, {"backend": "composite", "planner": "reference"}]
    fields = {**by_reference, "gradient": "gradient"} if launch else by_reference
    public = _op(found, name, [], infer="infer", skus=skus, **fields)
    if not launch:
        return UserOps(public, exact, None)

    kept = [output for output in found.outputs if output in launch.named]
    backward = _op(
        found,
        f"{name}__backward",
        [*(KEPT + output for output in kept), *(f"grad_{output}" for output in found.sinks)],
        outputs=[f"grad_{source}" for source in found.sources],
        serves=[name],
        infer="infer_backward",
        skus=[
            {"backend": "kernel", "planner": "plan_backward", "deterministic": not launch.zeroed},
            {"backend": "numpy", "function": "backward_on_host"},
        ],
    )
    public.traits["backward"], backward.traits["exact"] = backward, exact
    cotangents = ["grad", *(f"grad_{output}" for output in public.results[1:])]
    public.gradient.also_takes(*cotangents, *kept)
    return UserOps(public, exact, backward)
