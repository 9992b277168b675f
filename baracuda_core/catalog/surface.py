"""How an op looks from Python: its parameters, annotations and docstring in each package."""

from typing import NamedTuple

from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import STATIC, TYPES, Parameter

SUBMODULES = ("linalg", "fft", "special")  # linalg_x is also linalg.x
_NUMPY_KEYWORDS = {"dim": ("axis",), "dims": ("axis", "axes"), "keepdim": ("keepdims",)}


class Surface(NamedTuple):
    module: str
    tensor_type: str
    result_type: str
    keywords: tuple[str, ...] = ("out", "prefer")  # that every op takes
    random_keywords: tuple[str, ...] = ()
    lazy_modules: tuple[str, ...] = ()  # that are imported at their first use
    marks_leaves: bool = False  # whether an op that takes a device also takes `requires_grad`
    numpy_keywords: bool = False  # whether `axis` and `keepdims` stand for `dim` and `keepdim`

    def parameters(self, op: Op) -> tuple[Parameter, ...]:
        names = self.keywords + (self.random_keywords if op.of_type("Generator") else ())
        more = [Parameter(name, (), "None", True, STATIC) for name in names if name not in op.names]
        if self.marks_leaves and op.of_type("device"):
            more.append(Parameter("requires_grad", ("bool",), "False", True, STATIC))
        return (*op.parameters, *more)

    def synonyms(self, op: Op) -> dict[str, str]:
        """For each other spelling of a keyword, the op's own."""
        pairs = ((other, name) for name in op.names for other in _NUMPY_KEYWORDS.get(name, ()))
        return {a: b for a, b in pairs if a not in op.names} if self.numpy_keywords else {}

    def annotation(self, parameter: Parameter) -> str:
        if not parameter.types:
            return "Preference | None" if parameter.name == "prefer" else "Any"
        kinds = sorted(parameter.types, key=lambda kind: kind == "None")
        forms = dict.fromkeys(TYPES[kind][0].format(tensor=self.tensor_type) for kind in kinds)
        return "Any" if any(form.startswith("Any") for form in forms) else " | ".join(forms)


CORE = Surface("baracuda_core.ops", "Any", "Tensor")
TORCH = Surface("baracuda_torch", "Tensor", "Tensor", lazy_modules=("optim",), marks_leaves=True)
JAX = Surface("baracuda_jax", "Array", "Array", ("prefer",), ("key",), ("nn",), numpy_keywords=True)
CUPY = Surface("baracuda_cupy", "ndarray", "ndarray")


def docstring(op: Op) -> str:
    entry, reference = op.entry, op.entry.reference or ""
    parts = [entry.doc.strip(), f"Dtypes: {', '.join(map(str, op.dtypes))}."]
    if entry.mutates:
        parts.append(f"Writes to: {', '.join(entry.mutates)}.")
    if reference.startswith(("torch.", "jax.")) and "(" not in reference:
        parts.append(f"Follows {reference}.")
    return "\n\n".join([*parts, *entry.departures])
