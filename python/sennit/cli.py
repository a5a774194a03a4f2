"""The `sennit` command."""

from importlib.util import find_spec
from typing import Annotated

import typer

import sennit
from sennit.bench import bench
from sennit.doctor import doctor, probe
from sennit.report import report
from sennit.status import status
from sennit.torch import _releases

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(short_help="Show what each rank of a running job is doing.")(status)
app.command(short_help="Say why a recorded job died or was slow.")(report)
app.command(short_help="Check this machine, or every link of a job.")(doctor)
app.command(short_help="Time calls between processes on this host.")(bench)


def _built_in() -> dict[str, str]:
    try:
        facts: dict[str, str] = probe.ask("build")[0]
    except (sennit.Error, OSError) as error:
        facts = {"core": str(error)}
    return facts | {"torch": f"{_releases.KNOWN}; a later one is tried"}


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sennit {sennit.__version__}")
        for topic, text in _built_in().items():
            typer.echo(f"{topic:10}{text}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            help="Show the version, and what was built in.",
        ),
    ] = False,
) -> None:
    """Collective communication for CPU and CUDA tensors."""


@app.command()
def build() -> None:
    """Compile the adapter for the installed torch now.

    Otherwise that happens when a program makes its first group. This prints where it is kept, and
    also tests it if this torch is newer than Sennit knows.
    """
    try:
        if find_spec("torch") is None:
            raise sennit.Error(
                "sennit: torch is not installed here. Run `pip install torch` first."
            )
        from sennit.torch import _trial, compilation

        _trial.require(afresh=True)
        if _trial.is_needed():
            _trial.notice()
        typer.echo(compilation.build())
    except (sennit.Error, ImportError) as error:
        is_ours = isinstance(error, sennit.Error)
        typer.echo(error if is_ours else f"sennit: torch cannot be imported: {error}", err=True)
        raise typer.Exit(1) from None
