"""Finds the compiled programs that are installed with the package."""

from pathlib import Path

import sennit


def locate(name: str) -> Path:
    # An editable install keeps compiled files in a directory of their own.
    for directory in sennit.__path__:
        if (program := Path(directory, name)).is_file():
            return program
    raise sennit.Error(f"sennit: {name} is missing from the package: install Sennit again with pip")
