"""The installed package: what importing it costs, its command, and the adapter's compilation."""

import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from typer.testing import CliRunner

import sennit
from ranks import load_adapter, python, run
from sennit.cli import app
from sennit.torch import ADAPTER_MODULE, compilation


def test_importing_sennit_does_not_import_torch():
    python("-c", "import sys, sennit, sennit.cli, sennit.torch; assert 'torch' not in sys.modules")


def test_importing_torch_only_registers_the_backend():
    program = """
import sys, torch
assert "sennit" in torch.distributed.Backend.backend_list
assert not {"sennit.torch.compilation", "sennit_adapter", "typer"} & set(sys.modules)
assert "libsennit" not in open("/proc/self/maps").read()
"""
    assert "sennit" not in python("-c", program, env={"SENNIT_REPLACE": "nonsense"})


def test_version():
    first, *rest = python("-m", "sennit", "--version").splitlines()
    assert first == f"sennit {sennit.__version__}"
    assert f"for {os.uname().machine} by " in rest[0] and "torch     2.11 to " in rest[-1]


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Empties the cache, and returns a function that puts a shell script in the compiler's place.

    In it, $BUILT is a real adapter and $OUTPUT is the file to make. Each run adds a line to `runs`.
    """
    load_adapter()
    built = compilation.library()
    monkeypatch.setenv("SENNIT_CACHE", f" '{tmp_path}/cache' ")

    def install(script):
        path = tmp_path / "compiler"
        path.write_text(
            f"#!/bin/sh\nBUILT='{built}'\nfor OUTPUT; do :; done\necho >>'{tmp_path}/runs'\n"
            + script
        )
        path.chmod(0o755)
        monkeypatch.setenv("CXX", f"{path} --flag")

    return install


def build():
    result = CliRunner().invoke(app, ["build"], catch_exceptions=False)
    return result.exit_code, result.output


def test_build_compiles_once(compiler, tmp_path):
    compiler('cp "$BUILT" "$OUTPUT"')
    status, output = build()
    assert status == 0
    assert "compiling the adapter" in output
    assert build() == (0, f"{compilation.library()}\n")
    assert compilation.library().parent == tmp_path / "cache"
    assert (tmp_path / "runs").read_text() == "\n"


def test_the_key_covers_torch_and_the_source(monkeypatch, tmp_path):
    names = {compilation.library().name}
    for change in (
        lambda: monkeypatch.setattr(torch.version, "git_version", "another"),
        lambda: monkeypatch.setattr(torch, "__version__", "2.12.7+other"),
        lambda: monkeypatch.setattr(sennit, "__version__", "99"),
        lambda: monkeypatch.setattr(compilation, "_SOURCE", tmp_path),
        lambda: (tmp_path / "work.cpp").write_text("changed"),
    ):
        change()
        assert compilation.library().name not in names
        names.add(compilation.library().name)


def test_first_use_compiles_on_one_rank_and_outlasts_the_timeout(compiler, tmp_path):
    """Ranks 0 and 1 share an empty cache. Rank 2, as if on another host, has a full one."""
    compiler('sleep 7; cp "$BUILT" "$OUTPUT"')
    program = f"""
import os, datetime, torch, torch.distributed as dist
children = []
for rank in range(3):
    if child := os.fork():
        children.append(child)
        continue
    if rank == 2:
        os.environ["SENNIT_CACHE"] = {str(Path(sys.modules[ADAPTER_MODULE].__file__).parent)!r}
    timeout = datetime.timedelta(seconds=4)
    dist.init_process_group("sennit", "file://{tmp_path}/store", timeout, 3, rank)
    dist.all_reduce(x := torch.tensor([10**rank]))
    assert x == 111
    break
else:
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
"""
    assert python("-c", program).count("compiling the adapter") == 1
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_failed_compilation_shows_why_and_leaves_nothing(compiler, tmp_path):
    compiler('echo half >"$OUTPUT"; echo "error: no concepts here" >&2; exit 3')
    status, output = build()
    assert status == 1
    assert all(part in output for part in ("status 3", "no concepts here", "C++20", "CXX"))
    assert [file.suffix for file in (tmp_path / "cache").iterdir()] == [".lock"]


@pytest.mark.parametrize(
    ("variables", "messages"),
    [
        (
            {"PATH": "/nowhere", "CXX": ""},
            ["none is on the PATH", "apt install g++", "sennit build"],
        ),
        ({"CXX": "no-such-c++"}, ["CXX names 'no-such-c++'"]),
        ({"SENNIT_CACHE": f"{os.devnull}/cache"}, ["Set SENNIT_CACHE"]),
    ],
)
def test_what_is_missing_is_named(compiler, monkeypatch, variables, messages):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, output = build()
    assert status == 1
    assert all(message in output for message in messages)


def test_a_user_with_no_home_gets_a_private_cache(compiler, monkeypatch, tmp_path):
    compiler('cp "$BUILT" "$OUTPUT"')
    monkeypatch.delenv("SENNIT_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr(compilation.tempfile, "tempdir", str(tmp_path))
    folder = compilation.build().parent
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    folder.chmod(0o777)
    with pytest.raises(sennit.Error, match="Set SENNIT_CACHE"):
        compilation.library()


def test_missing_python_headers(compiler, monkeypatch, tmp_path):
    compiler("exit 1")
    monkeypatch.setattr(compilation.sysconfig, "get_path", lambda name: tmp_path)
    status, output = build()
    assert status == 1
    assert "python3-dev" in output


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_adapter_is_compiled_again(compiler, kept):
    compiler('cp "$BUILT" "$OUTPUT"')
    whole = (path := compilation.build()).read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    assert not compilation.is_built()
    assert compilation.build().read_bytes() == whole


def test_an_adapter_that_cannot_be_loaded_is_named(compiler, monkeypatch):
    monkeypatch.delitem(sys.modules, ADAPTER_MODULE)
    compiler('echo rubbish >"$OUTPUT"')
    path = compilation.build()
    with pytest.raises(sennit.Error, match=f"Delete {path.parent}"):
        compilation.load()


def test_an_older_torch_is_refused_when_a_group_is_made():
    def body(rank):
        torch.__version__ = "2.10.0"
        del sys.modules[ADAPTER_MODULE]
        with pytest.raises(dist.DistBackendError, match=r"too old.*needs torch 2\.11 to 2\.15"):
            dist.init_process_group("sennit", store=dist.HashStore(), rank=0, world_size=1)

    run(1, body, backend=False)
