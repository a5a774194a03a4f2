"""Reads the Python stacks of ranks on this host, through py-spy."""

import json
import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sennit.status.client import StatusServer

_PATIENCE = 3.0


class Stack(NamedTuple):
    frames: list[str] | None = None  # of the main thread, innermost first
    trouble: str = ""  # what the user can do to get one


def of(servers: list[StatusServer]) -> list[Stack]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_read, servers))


def _read(server: StatusServer) -> Stack:
    places = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if (program := shutil.which("py-spy", path=places)) is None:
        return Stack(None, "With `pip install py-spy`, this shows an absent rank's Python stack.")
    if not _owns_socket(server):
        return Stack()
    # Without --nonblocking, py-spy would stop the process, and a killed py-spy might leave it so.
    command = [program, "dump", "--nonblocking", "--json", "--pid", str(server.pid)]
    try:
        result = subprocess.run(command, capture_output=True, timeout=_PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Stack(None, f"py-spy gave no stack: {error}")
    with suppress(ValueError, LookupError, TypeError):
        threads = json.loads(result.stdout)
        # Without stopping the process, py-spy may not learn the threads' ids. It lists the main
        # thread last or first, depending on its version, and that one has the module's frame.
        main = max(threads, key=lambda one: [f["name"] for f in one["frames"][-1:]] == ["<module>"])
        return Stack([f"{f['name']} ({f['filename']}:{f['line']})" for f in main["frames"]])
    if b"permission" in result.stderr.lower():
        return Stack(None, "py-spy may not read the absent rank's stack: that takes ptrace rights.")
    return Stack()  # it is not a Python program


def _owns_socket(server: StatusServer) -> bool:
    """In another namespace of process ids, the server's pid means some other process here."""
    with suppress(OSError):
        process = Path(f"/proc/{server.pid}")
        lines = (process / "net/unix").read_text(errors="replace").splitlines()
        inodes = {line.split()[-2] for line in lines if line.endswith(f"@{server.name}")}
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).removeprefix("socket:[")[:-1] in inodes:
                    return True
    return False
