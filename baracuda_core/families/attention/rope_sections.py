"""Multimodal RoPE: a token has a position on each of several axes, such as time, height and width,
and each pair of features turns by one of them."""

from itertools import accumulate
from typing import Any, NamedTuple

from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

_MOST = 8


class Sections(NamedTuple):
    """Sections of rope.cu. A pair takes axis 0 unless a later axis claims it.

    Axis k claims the pairs from limits[k] on. If `interleaved`, it claims those below limits[k]
    whose remainder by the count of axes is k.
    """

    limits: tuple[int, ...] = (0,)
    interleaved: bool = False

    @staticmethod
    def of(arguments: dict[str, Any]) -> "Sections":
        sizes = arguments["mrope_section"]
        if sizes is None:
            return Sections()
        if arguments["mrope_interleaved"]:
            return Sections(tuple(len(sizes) * size for size in sizes), True)
        return Sections(tuple(accumulate(sizes[:-1], initial=0)))

    @property
    def axes(self) -> int:
        return len(self.limits)

    def choice(self, term: str) -> str:
        """A formula of `pair`, which gives `term` with the pair's axis in the place of {}."""
        text = term.format(0)
        for k, limit in [*enumerate(self.limits)][1:]:
            claims = f"pair % {self.axes} == {k} and pair < " if self.interleaved else "pair >= "
            text = f"{term.format(k)} if {claims}{limit} else {text}"
        return f"({text})"


def by_axis(positions: Any, arguments: dict[str, Any]) -> list[Any]:
    if not positions or arguments["mrope_section"] is None:
        return [positions]
    return [positions.narrow(0, k, 1).squeeze(0) for k in range(positions.shape[0])]


def check(arguments: dict[str, Any], pairs: int) -> None:
    sizes, positions = arguments["mrope_section"], arguments["positions"]
    if sizes is None:
        require(not arguments["mrope_interleaved"], "'mrope_interleaved' needs 'mrope_section'")
        return
    if not 1 < len(sizes) <= _MOST or min(sizes) < 1 or sum(sizes) != pairs:
        rule = f"be 2 to {_MOST} positive counts that add up to the {pairs} pairs of 'cos'"
        raise checks.bad_value("mrope_section", sizes, rule)
    require(isinstance(positions, Spec), "'mrope_section' needs 'positions'")
    checks.shape((len(sizes), "batch", "tokens"), positions=positions)
