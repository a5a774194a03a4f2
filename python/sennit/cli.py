"""The `sennit` command."""

from importlib.util import find_spec
from typing import Annotated

import typer

import sennit
from sennit.bench import bench
from sennit.doctor import doctor
from sennit.report import report
from sennit.status import status

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(status)
app.command()(report)
app.command()(doctor)
app.command()(bench)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sennit {sennit.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Collective communication for CPU and CUDA tensors."""


@app.command()
def build() -> None:
    """Compile the adapter for the installed torch now, and print where it is kept.

    Otherwise that happens when a program makes its first group.
    """
    try:
        if find_spec("torch") is None:
            raise sennit.Error(
                "sennit: torch is not installed here. Run `pip install torch` first."
            )
        from sennit.torch import compilation

        typer.echo(compilation.build())
    except sennit.Error as error:
        typer.echo(error, err=True)
        raise typer.Exit(1) from None
