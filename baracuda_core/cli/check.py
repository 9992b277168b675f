"""`check`: validates registry files."""

from pathlib import Path
from typing import Annotated

import typer

from baracuda_core import paths
from baracuda_core.errors import RegistryError


def check(
    path: Annotated[
        Path | None, typer.Argument(help="A file or folder; by default, our own.")
    ] = None,
) -> None:
    """Validate the registry. An error gives the file, the entry and the field."""
    from baracuda_core.catalog.validation import problems_in

    root = path or paths.REGISTRY
    files = sorted([*root.rglob("*.yaml"), *root.rglob("*.yml")]) if root.is_dir() else [root]
    if not files:
        raise RegistryError(f"{root} holds no .yaml file")
    count, problems = problems_in(files)
    print(*problems, f"{count} entries in {len(files)} files: {len(problems)} problems", sep="\n")
    raise typer.Exit(bool(problems))
