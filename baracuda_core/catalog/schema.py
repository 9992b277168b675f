"""The format of a registry file. docs/adding-an-op.md explains each field."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from baracuda_core.base import dtypes
from baracuda_core.base.errors import RegistryError, suggestion
from baracuda_core.catalog.signature import is_tensor

T = TypeVar("T")
_MOST_PROBLEMS = 20
_adapter: Any = cache(TypeAdapter)


def _known_dtype(name: str) -> str:
    if name not in dtypes.GROUPS and name not in dtypes.BY_NAME:
        raise ValueError(f"{name!r} is neither a dtype nor one of {', '.join(dtypes.GROUPS)}")
    return name


_listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
DTypes = Annotated[list[Annotated[str, AfterValidator(_known_dtype)]], _listed]
Names = Annotated[list[str], _listed]
SkuBackend = Literal[
    "numpy", "kernel", "composite", "cublas", "cublaslt", "cusolver", "cufft", "cudnn"
]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def validated(kind: type[T], data: Any, where: str, strict: bool | None = None) -> T:
    try:
        found: T = _adapter(kind).validate_python(data, strict=strict)
    except ValidationError as error:
        fields = [name for model in Model.__subclasses__() for name in model.model_fields]
        problems = (
            ": ".join(filter(None, [where, ".".join(map(str, x["loc"])), x["msg"]]))
            + (suggestion(x["loc"][-1], fields) if x["type"] == "extra_forbidden" else "")
            for x in error.errors()[:_MOST_PROBLEMS]
        )
        raise RegistryError("\n".join(problems)) from None
    return found


class SkuEntry(Model):
    backend: Annotated[list[SkuBackend], _listed]
    planner: str | None = None
    function: str | None = None
    arch: str = Field(default="sm_80", pattern=r"^sm_\d+a?$")
    dtypes: DTypes | None = None
    strided_outputs: bool = False
    in_place: Names = []
    widen: bool = True
    math: str = "ieee"
    accumulator: str | None = None
    deterministic: bool = True
    bit_stable: bool = False
    batch_invariant: bool = False


class DynamicSize(Model):
    parameter: str
    count: str
    unknown: int | None = None  # a value that stands for None, such as -1

    def is_open(self, value: Any) -> bool:
        return value is None or is_tensor(value) or (type(value) is int and value == self.unknown)


def _as_expressions(value: Any) -> Any:
    return {value: value} if isinstance(value, str) else value


class Batch(Model):
    axes: str = "..."
    function: str | None = None
    broadcasts: bool | Names = False
    core: str | None = None
    along: Annotated[dict[str, str], BeforeValidator(_as_expressions)] = {}
    at: Annotated[dict[str, str], BeforeValidator(_as_expressions)] = {}
    when: str | None = None
    totals: str | dict[str, str] = {}
    weights: str | None = None


def _as_cases(value: Any) -> Any:
    cases = value if isinstance(value, list) else [value]
    return [{"axes": case} if isinstance(case, str) else case for case in cases]


def _by_device(value: Any) -> Any:
    return {"cpu": value, "cuda": value} if isinstance(value, str) else value


Autocast = dict[Literal["cpu", "cuda"], Literal["lower", "float32", "widest"]]


class Tolerance(Model):
    dtypes: DTypes = ["all"]
    gradient_only: bool | list[str] = False  # a list: of these arguments
    rtol: float = 0
    atol: float = 0
    ulps_of_largest: float = 0
    reason: str


class Skip(Model):
    when: str
    reason: str


class Entry(Model):
    signature: str
    doc: str
    dtypes: DTypes
    dtype_from: str | None = None
    outputs: Names = ["output"]
    saved: Names = []
    mutates: Names = []
    stateful_if: str | None = None
    view: bool = False
    dynamic_size: DynamicSize | None = None
    synchronizes: bool = False
    collective: bool = False
    unbounded: Names = []
    from_host: Names = []
    layout_only: Names = []
    promotes: Names = []
    checks: dict[str, str] = {}
    type_checks: dict[str, str] = {}
    departures: Names = []
    serves: Names = []

    module: str | None = None
    infer: str = "infer"
    traits: dict[str, Any] = {}
    functions: dict[str, dict[str, Literal["wide", "int64"]]] = {}
    formula: str | None = None
    row: str | None = None
    result: Annotated[
        list[Literal["float", "double", "number", "real", "complex", "bool"]], _listed
    ] = []
    keeps_integers_if: str = "False"
    rounds_operands: bool = False
    exponential: bool = False
    fuses: Literal["recomputed", "saved", "within"] | None = None
    composite: str | None = None
    skus: list[SkuEntry] = []
    gradient: str | dict[str, str] | None = None
    saved_gradient: str | None = None
    constants: Names = []
    no_gradient: Names = []
    stored: Names = []
    scalar_gradients: Names = []
    keeps: str | None = None
    kept_for: dict[str, Names] = {}
    batch: Annotated[list[Batch], BeforeValidator(_as_cases)] = []
    autocast: Annotated[Autocast, BeforeValidator(_by_device)] = {}
    autocast_if: str = "True"
    uncast: Names = []

    reference: str | None = None
    opinfo: Names | None = None
    opinfo_call: str | None = None
    samples: list[str] = []
    sampler: str | None = None
    canonical: str | None = None
    upcast: bool = True
    domain: dict[str, tuple[float, float]] = {}
    tolerances: list[Tolerance] = []
    skips: list[Skip] = []

    @model_validator(mode="before")
    @classmethod
    def _with_composite(cls, fields: Any) -> Any:
        """A row program's weights have no batch axes, but in `apply_formula` they do."""
        if not re.fullmatch(r"[\w.:]+", text := str(fields.get("composite") or "none")):
            written = {
                "composite": "written:composite",
                "traits": {**fields.get("traits", {}), "text": text},
            }
            return {"gradient": "composite", **fields, **written}
        return {"composite": "map.entry:composite", **fields} if "row" in fields else fields

    def all_batches(self) -> list[Batch]:
        """With the one that a pointwise formula implies."""
        return self.batch or [Batch(broadcasts=True)] * bool(self.formula and not self.row)

    def all_skus(self, operands: Sequence[str]) -> list[SkuEntry]:
        """With the one that a formula, or a composite alone, implies."""
        if self.formula and not self.skus:
            mapped = SkuEntry(
                backend=["numpy", "kernel"],
                planner="map.entry:plan",
                strided_outputs=not self.row,
                in_place=list(operands),
                bit_stable=not self.row,
            )
            return [mapped]
        if self.composite and not self.skus:
            return [SkuEntry(backend=["composite"], planner=self.composite)]
        return self.skus


class Family(Model):
    version: Literal[1]
    family: str
    defaults: dict[str, Any] = {}
    ops: dict[str, dict[str, Any]]
