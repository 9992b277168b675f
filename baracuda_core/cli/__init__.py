"""The `baracuda` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from baracuda_core.backends.cuda import cache as disk
from baracuda_core.base.errors import BaracudaError
from baracuda_core.catalog.op_files import load_ops
from baracuda_core.cli import browse, check, doctor, explain, precompile

app = typer.Typer(
    help="GPU ops for any DLPack tensor.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("list")(browse.list_skus)
app.command()(browse.show)
app.command()(browse.coverage)
app.command(context_settings={"ignore_unknown_options": True})(explain.explain)
app.command()(check.check)
app.command()(doctor.doctor)
app.command()(precompile.precompile)


@app.callback()
def options(
    load: Annotated[
        list[Path] | None, typer.Option(help="A folder of your own ops, for the command to see.")
    ] = None,
) -> None:
    for path in load or ():
        load_ops(path)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
) -> None:
    """Show or clear the cache of compiled kernels."""
    if clear:
        disk.trim(-1)
        for built in disk.folder().glob("simulator/*"):
            built.unlink(missing_ok=True)
    sizes = [path.stat().st_size for path in disk.entries()]
    used, limit = sum(sizes) / 1e6, disk.size_limit() / 1e6
    print(f"{disk.folder()}: {len(sizes)} kernels, {used:.1f} of {limit:.0f} MB")


@app.command(
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    add_help_option=False,
)
def bench(context: typer.Context) -> None:
    """Time our ops beside each installed peer. It needs a GPU and PyTorch."""
    import subprocess
    from importlib.util import find_spec

    if not find_spec("torch"):
        raise BaracudaError("the benchmark needs PyTorch; run pip install torch")
    # A process of its own, since the core imports no framework.
    raise typer.Exit(subprocess.call([sys.executable, "-m", "baracuda_bench", *context.args]))


def main() -> None:
    try:
        app()
    except (BaracudaError, OSError) as error:
        sys.exit(f"error: {error}")
