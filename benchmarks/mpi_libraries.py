"""Installs the MPI libraries that Sennit is timed against, and builds against_mpi.cpp for each."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import sennit

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build/benchmarks"
PACKAGES = {"openmpi": ["openmpi=5", "ucx", "ucc"], "mpich": ["mpich=5"], "intel": ["impi_rt"]}


@dataclass
class Launcher:
    package: str
    program: str  # in the package's bin folder
    arguments: str
    settings: dict[str, str]

    def command(self, ranks: int, *program: str) -> list[str]:
        prefix = install(self.package)
        settings = self.settings | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
        settings["MPI4PY_LIBMPI"] = f"{prefix}/lib/libmpi.so"
        if self.package == "intel":
            settings["I_MPI_ROOT"] = str(prefix)
        return [
            *("env", *(f"{name}={value}" for name, value in settings.items())),
            *(self.program, *self.arguments.split(), "-np", str(ranks), *program),
        ]


def launchers(link: str, ranks: int) -> dict[str, Launcher]:
    """Each library that can use `link`, as it runs best."""

    def open_mpi(arguments: str, **settings: str) -> Launcher:
        return Launcher(
            "openmpi", "mpirun", f"--allow-run-as-root --mca osc sm {arguments}", settings
        )

    def mpich(**settings: str) -> Launcher:
        return Launcher("mpich", "mpiexec", "-hosts 127.0.0.1 -bind-to core", settings)

    transport = "sm" if link == "shm" else "tcp --mca btl_tcp_if_include lo"
    ob1 = f"--mca pml ob1 --mca btl self,{transport}"
    if ranks > len(os.sched_getaffinity(0)):  # the others never yield a core
        crowded = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
        return {"Open MPI": open_mpi(f"{ob1} {crowded}")}
    if link == "tcp":  # Intel MPI uses shared memory within a host, whatever it is told
        sockets = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
        return {
            "Open MPI": open_mpi(ob1),
            "MPICH": mpich(FI_PROVIDER="tcp", FI_TCP_IFACE="lo", **sockets),
        }
    ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
    ucc = "--mca coll_ucc_enable 1 --mca coll_ucc_priority 100"
    return {
        "Open MPI": open_mpi(ob1),
        "MPICH": mpich(UCX_TLS="self,sm"),
        "UCC": open_mpi(f"{ucx} {ucc}", UCX_TLS="self,sm"),
        "Intel MPI": Launcher(
            "intel", "mpiexec.hydra", "-localhost 127.0.0.1", {"I_MPI_FABRICS": "shm"}
        ),
    }


def install(package: str) -> Path:
    prefix = BUILD / package
    if (prefix / "bin").exists():
        return prefix
    if shutil.which("micromamba") is None:
        sys.exit("The MPI libraries come from conda-forge. Put micromamba on the PATH.")
    print(f"installing {package} in {prefix}", file=sys.stderr)
    create = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
    subprocess.run([*create, *PACKAGES[package]], check=True, stdout=sys.stderr)
    return prefix


def build(package: str) -> Path:
    own, libraries = Path(sennit.__file__).parent, install(package) / "lib"
    # Intel MPI's package has no headers, and the same ABI as MPICH.
    headers = install("mpich" if package == "intel" else package) / "include"
    program = BUILD / f"against_{package}"
    command = [
        *("c++", "-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"),
        *(f"-I{own}/include", f"-I{headers}", str(HERE / "against_mpi.cpp"), "-o", str(program)),
        *(f"-L{own}", f"-L{libraries}", "-lsennit", "-lmpi", f"-Wl,-rpath,{own}:{libraries}"),
        "-Wl,--allow-shlib-undefined",
    ]
    subprocess.run(command, check=True)
    return program
