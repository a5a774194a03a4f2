"""`python -m sennit` is the `sennit` command."""

from sennit.cli import app

app(prog_name="sennit")
