from collections.abc import Iterable, Sequence


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    cells = header, ["---"] * len(header), *lines
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in cells)
