"""Compiles the adapter against the torch in use, and keeps the result.

torch.distributed's C++ interface changes with each release, so no one binary could serve them all.
"""

import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from stat import S_ISDIR

import torch

import sennit
from sennit import settings
from sennit.torch import ADAPTER_MODULE, _releases
from sennit.torch.errors import BackendError

OLDEST_TORCH, NEWEST_TORCH = _releases.OLDEST, _releases.NEWEST

_PACKAGE = Path(sennit.__file__).parent
_SOURCE = _PACKAGE / "torch" / "adapter"
_TORCH = Path(torch.__file__).parent
_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-shared", "-fvisibility=hidden"]
_CHECKSUM_BYTES = 32
_ELSEWHERE = (
    "Or run `sennit build` on a machine that has the same torch and Python, and set SENNIT_CACHE"
    " to a copy of its cache."
)


def library() -> Path:
    """Where the adapter for this torch, this Python and this Sennit is kept, once it is built."""
    _require_supported_torch()
    facts = [
        sennit.__version__,
        torch.__version__,
        torch.version.git_version,
        sysconfig.get_config_var("SOABI"),
        _FLAGS,
    ]
    key = hashlib.sha256(repr(facts).encode())
    folders = (_SOURCE, _SOURCE.parent / "common", _PACKAGE / "include/sennit")
    for file in sorted(file for folder in folders for file in folder.glob("*.?pp")):
        key.update(file.read_bytes())
    return _place(f"adapter-torch{torch.__version__}-{key.hexdigest()[:16]}.so")


def is_built() -> bool:
    """Whether the cache has the adapter, and has it whole."""
    return _is_whole(library())


def build() -> Path:
    """Compiles the adapter unless it is in the cache. Of many processes, one compiles."""
    target = library()
    if _is_whole(target):
        return target
    if target.exists():
        say(f"{target} is damaged")
    compiler = _compiler()
    with locked(target.with_suffix(".lock")):
        if not _is_whole(target):
            _compile(compiler, target)
    return target


@contextmanager
def locked(lock: Path) -> Iterator[None]:
    """Lets one process at a time write to the cache, in which `lock` lies."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise BackendError(
            f"sennit: cannot build the torch adapter in {lock.parent}: {error}.\n"
            "Set SENNIT_CACHE to a folder that you can write to."
        ) from None


def load(path: Path | None = None) -> None:
    """Imports the adapter, which must have been built. Safe to repeat."""
    if ADAPTER_MODULE in sys.modules:
        return
    path = path or library()
    spec = spec_from_file_location(ADAPTER_MODULE, path)
    assert spec is not None and spec.loader is not None
    # The adapter finds the core and torch among the loaded libraries. It holds no path to either,
    # so a cache can be moved, and shared between environments.
    ctypes.CDLL(str(_PACKAGE / "libsennit.so"))
    try:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BackendError(
            f"sennit: cannot load the torch adapter: {error}.\n"
            f"Delete {path}, and it will be compiled again."
        ) from None
    sys.modules[ADAPTER_MODULE] = module


def _is_whole(path: Path) -> bool:
    """Loading a truncated library kills the process, so an adapter ends with its own checksum."""
    try:
        contents = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(contents[:-_CHECKSUM_BYTES]).digest() == contents[-_CHECKSUM_BYTES:]


def _place(name: str) -> Path:
    if chosen := settings.text("SENNIT_CACHE"):
        return _expanded(chosen).absolute() / name
    usual = _expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sennit" / name
    if usual.is_absolute() and _is_there_or_can_be(usual):
        return usual
    return _private_folder() / name


def _expanded(path: str) -> Path:
    # Unlike Path.expanduser, this does not raise for a user who has no home.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _is_there_or_can_be(file: Path) -> bool:
    nearest = next(path for path in (file, *file.parents) if os.access(path, os.F_OK))
    return nearest == file or (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK))


def _private_folder() -> Path:
    """For a user with no home to write to, as in many containers. Code is loaded from it."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"sennit-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077:
            return folder
    raise BackendError(
        "sennit: the torch adapter can be kept neither in ~/.cache nor in a private temporary"
        " folder.\nSet SENNIT_CACHE to a folder that you can write to."
    )


def _require_supported_torch() -> None:
    if _releases.of(torch.__version__) < OLDEST_TORCH:
        raise BackendError(
            f"sennit: torch {torch.__version__} is too old: Sennit {sennit.__version__} needs torch"
            f" {_releases.KNOWN}, or later.\nRun `pip install --upgrade torch`.",
            "incompatible",
        )
    if not torch.compiled_with_cxx11_abi():
        raise BackendError(
            "sennit: this torch was built with _GLIBCXX_USE_CXX11_ABI=0, which is not supported.\n"
            "Install one of torch's own builds.",
            "incompatible",
        )


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]!r}, which was not found" if chosen else "none is on the PATH"
    raise BackendError(
        f"sennit: the torch adapter needs a C++20 compiler once, but {missing}.\n"
        f"Install one (as with `apt install g++`) or set CXX. {_ELSEWHERE}"
    )


def _python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise BackendError(
            f"sennit: the torch adapter needs Python's headers once, but {folder} has none.\n"
            f"Install them (as with `apt install python3-dev`). {_ELSEWHERE}"
        )
    return folder


def _compile(compiler: list[str], target: Path) -> None:
    # Renamed when whole, so that those who look without the lock never see a part. The name is
    # this process's own, since some network file systems lock within one host only.
    partial = target.with_suffix(f".{os.uname().nodename}.{os.getpid()}.partial")
    foreign = [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", _python_headers()]
    command = [
        *compiler,
        *_FLAGS,
        f"-I{_PACKAGE / 'include'}",
        *(f"-isystem{folder}" for folder in foreign),
        str(_SOURCE / "adapter.cpp"),
        *(f"-L{folder}" for folder in (_PACKAGE, _TORCH / "lib")),
        *(f"-l{name}" for name in ("sennit", "c10", "torch_cpu", "torch_python")),
        *("-o", str(partial)),
    ]
    say(f"compiling the adapter for torch {torch.__version__}, once. This takes up to a minute.")
    start = time.monotonic()
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
        if result.returncode != 0:
            first_lines = "\n".join(result.stderr.splitlines()[:20])
            raise BackendError(
                f"sennit: the torch adapter did not compile ({compiler[0]} ended with status"
                f" {result.returncode}).\nIt needs a C++20 compiler, such as g++ 11 or later, and"
                f" 2 GiB of memory. Set CXX to choose one.\n{shlex.join(command)}\n{first_lines}"
            )
        with partial.open("r+b") as file:
            file.write(hashlib.sha256(file.read()).digest())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    say(f"compiled in {time.monotonic() - start:.0f} s, and kept in {target.parent}")


def say(news: str) -> None:
    # Standard error may be closed or broken, and print() takes None for standard output.
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(f"sennit: {news}", file=sys.stderr, flush=True)
