"""Sennit works outside the checkout, however it was installed, and exports only its API."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

import sennit
from launchers import launch
from namespaces import clean_environment

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
# The tests use no index, so the build's own requirements must be installed already.
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*command, cwd=None, **variables):
    environment = clean_environment(SENNIT_INTERFACES="lo", OMP_NUM_THREADS=1, **variables)
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def check_exports(library):
    """It exports nothing but what the public headers declare."""
    headers = "".join(file.read_text() for file in (ROOT / "include/sennit").iterdir())
    headers = re.sub(r"//.*|(?s:/\*.*?\*/)", "", headers)
    classes = re.findall(r"class SENNIT_API (\w+)", headers)
    declared = set(re.findall(r"SENNIT_(?:C_)?API\s[^;{(]*?(\w+)\(", headers))
    for name in classes:
        body = re.search(rf"(?s)class SENNIT_API {name}\b.*?^}};", headers, re.M)[0]
        members = [*re.findall(r"(operator=|~?\w+)\(", body), f"~{name}"]
        declared |= {f"{name}::{member}" for member in members}
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
    exported = set()
    for symbol in symbols.splitlines():
        if kind := re.fullmatch(r"(?:typeinfo|typeinfo name|vtable) for sennit::(\w+)", symbol):
            assert kind[1] in classes
        else:
            exported.add(re.sub(r"^sennit::(detail::)?|\[abi:\w+\]|\(.*", "", symbol))
    assert not exported - declared
    assert {"Group::all_reduce", "Work::wait", "close_all_groups"} <= exported
    assert {name for name in declared if name.startswith("sennit_")} <= exported


def test_the_library_exports_only_its_api():
    check_exports(Path(sennit.__file__).with_name("libsennit.so"))


def test_the_wheel_is_tagged_for_this_python_and_platform():
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    platform = sysconfig.get_platform().replace("-", "_")
    tag = "cp312-abi3" if sys.version_info >= (3, 12) else f"{python}-{python}"
    assert f"Tag: {tag}-{platform}" in distribution("sennit").read_text("WHEEL")


# The core throws from the C++ runtime's reserve, and the Python module frees what it has thrown.
WITHOUT_MEMORY = """
import ctypes, os, resource, numpy, sennit
group, data = sennit.Group.from_environment(or_alone=True), numpy.zeros(4)
malloc = ctypes.CDLL(None).malloc
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
gaps = [[bytes(size) for _ in range(3000)][::2] for size in range(0, 480, 16)]  # for Python's use
sizes = [1 << 20, 1 << 16, 4096, *range(1024, 0, -8)]
def send():
    resource.setrlimit(resource.RLIMIT_AS, (1, -1))
    for size in sizes:
        while malloc(size): pass
    try: group.send(data, 0)
    except (MemoryError, sennit.Error): os.write(1, b"raised")
    os._exit(0)
send()
"""


def test_a_threads_first_error_may_be_that_memory_has_run_out():
    assert run(sys.executable, "-c", WITHOUT_MEMORY) == "raised"


def environment_in(folder, packages=None):
    """A new environment that borrows this one's packages, or only those named, but not Sennit."""
    venv.create(folder, symlinks=True)
    borrowed = next(folder.glob("lib/*/site-packages"))
    if packages is None:
        places = {*site.getsitepackages(), distribution("torch").locate_file("")}
        entries = [entry for place in places for entry in Path(place).iterdir()]
    else:
        entries = [entry for name in packages.split() for entry in top_level_of(name)]
    for entry in entries:
        link = borrowed / entry.name
        if not (entry.name.startswith("sennit") or entry.suffix == ".pth" or link.exists()):
            link.symlink_to(entry)
    return folder / "bin/python"


def top_level_of(name):
    """The files and folders of a distribution, and of those that it always needs."""
    found = distribution(name)
    yield from {found.locate_file(file.parts[0]) for file in found.files if file.parts[0] != ".."}
    for requirement in found.requires or ():
        if ";" not in requirement:
            yield from top_level_of(re.match(r"[\w.-]+", requirement)[0])


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    script = f"from scikit_build_core.build import build_sdist; build_sdist({str(folder)!r})"
    run(sys.executable, "-c", script, cwd=ROOT)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel():
    """The manylinux wheel for this Python. The script that builds it fetches its tools."""
    tag = (
        "cp312-abi3"
        if sys.version_info >= (3, 12)
        else "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
    )
    found = list(
        (ROOT / "dist").glob(
            f"sennit-{sennit.__version__}-{tag}-manylinux_2_28_{os.uname().machine}.whl"
        )
    )
    if not found:
        pytest.skip("needs the wheels: run scripts/wheel")
    return found[0]


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_readmes_example_runs_when_installed_from(source, request, tmp_path):
    python = environment_in(tmp_path / "environment")
    package = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue(source)
    run(python, *PIP[1:], "install", *OFFLINE, package)
    where = run(
        python, "-c", "import sennit; print(sennit.Group and sennit.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(tmp_path))
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())
    # An error crosses from the core to the adapter, which may have another C++ runtime.
    mistake = "try: dist.all_reduce(torch.ones(1 + dist.get_rank()))\n"
    mistake += "except RuntimeError as error: print(error.cause, error.ranks, error)\n"
    (tmp_path / "example.py").write_text(example + mistake)
    output = run(*launch("torchrun", 2), python, "example.py", cwd=tmp_path)
    assert output.count("ranks disagree about call #2") == 2


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_wheel_needs_neither_torch_nor_a_compiler(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert all(name.startswith("sennit") for name in names)
    python = environment_in(tmp_path / "environment", "numpy rich typer")
    run(*PIP, "--python", python, "install", *OFFLINE, wheel)
    bare = {"PATH": python.parent, "cwd": tmp_path}
    for name in ("numpy_kmeans.py", "manager_workers.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    assert "1 ranks clustered" in run(python, "numpy_kmeans.py", RANK=0, WORLD_SIZE=1, **bare)
    assert "9592 primes" in run(python, "manager_workers.py", **bare)
    assert re.search(r"torch +not installed", run("sennit", "doctor", **bare))
    assert "all_reduce" in run("sennit", "bench", "all_reduce", "--sizes", "1 KiB", **bare)
    assert "No job" in run("sennit", "status", **bare)
    assert "protocol" in run("sennit", "--version", **bare)
    assert run(python, "-c", WITHOUT_MEMORY, **bare) == "raised"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Where the C++ library has been installed, and then moved to."""
    folder = tmp_path_factory.mktemp("library")
    run("cmake", "-S", ROOT, "-B", folder / "build", "-DCMAKE_INSTALL_LIBDIR=lib")
    run("cmake", "--build", folder / "build", "--parallel", "2")
    run("cmake", "--install", folder / "build", "--prefix", folder / "installed")
    shutil.rmtree(folder / "build")
    return (folder / "installed").rename(folder / "moved")


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("launcher", ["Open MPI", "MPICH"])
def test_a_cmake_project_finds_the_library(prefix, launcher, tmp_path):
    project = shutil.copytree(ROOT / "examples/cpp", tmp_path / "project")
    run("cmake", "-S", project, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    output = run(*launch(launcher, 3), tmp_path / "build/sample_sort")
    assert output == "3 ranks hold 3000000 numbers, in order\n"


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_pkg_config_builds_the_manuals_program(prefix, tmp_path):
    check_exports(prefix / "lib/libsennit.so")
    assert "[libsennit.so.0.1]" in run("readelf", "--dynamic", prefix / "lib/libsennit.so")
    flags = run(
        "pkg-config", "--cflags", "--libs", "sennit", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    (program,) = re.findall(r"(?ms)^```cpp\n(.*?)^```", (ROOT / "docs/cpp.md").read_text())
    (tmp_path / "sum.cpp").write_text(program)
    run("c++", "-std=c++20", "sum.cpp", *flags.split(), "-o", "sum", cwd=tmp_path)
    output = run(*launch("Slurm's variables", 3), tmp_path / "sum", LD_LIBRARY_PATH=prefix / "lib")
    assert output == "6\n" * 3


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_c_programs_find_the_library(prefix, tmp_path):
    project = shutil.copytree(ROOT / "examples/c", tmp_path / "project")
    run("cmake", "-S", project, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert "50.00 degrees" in run(*launch("Open MPI", 3), tmp_path / "heat")

    paths = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "LD_LIBRARY_PATH": prefix / "lib"}
    flags = run("pkg-config", "--cflags", "--libs", "sennit", **paths)
    (program,) = re.findall(r"(?ms)^```c\n(.*?)^```", (ROOT / "docs/c.md").read_text())
    (tmp_path / "sum.c").write_text(program)
    run("cc", "-std=c99", "sum.c", *flags.split(), "-o", "sum", cwd=tmp_path)
    assert run(*launch("Slurm's variables", 3), tmp_path / "sum", **paths) == "6\n" * 3
