"""Times Sennit beside its rivals, as docs/performance.md describes. Run nothing else meanwhile."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import mpi_libraries
import results

HERE = Path(__file__).resolve().parent
OFFLINE = str(HERE.parent / "scripts/offline")
TORCH_OPERATIONS = [
    "all_reduce",
    "broadcast",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "ping_pong",
]
OPERATIONS = {
    "mpi": [*TORCH_OPERATIONS, "reduce", "gather", "shift"],
    "gloo": TORCH_OPERATIONS,
    "mpi4py": ["all_reduce", "broadcast_object"],
    "jax": ["psum"],
}
BENCHMARKS = {
    "mpi": "operations and sizes from C++, against the best MPI library and bare code",
    "gloo": "operations and sizes through torch, against Gloo",
    "mpi4py": "the Python API, against mpi4py on the best MPI library",
    "jax": "a jitted psum, against JAX's own Gloo",
    "habits": "futures, coalescing, pending receives and a busy machine, against Gloo",
    "latency": "a short all_reduce, beside torch's backend that does nothing",
    "ddp": "training steps of a small transformer, against Gloo",
    "decode": "tensor-parallel decoding of distilgpt2, which it downloads, against Gloo",
    "recovery": "the time from a kill to the survivors' next all_reduce, against Gloo",
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    commands = parser.add_subparsers(dest="benchmark", required=True)
    for name, summary in BENCHMARKS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--link", choices=["shm", "tcp"], default="shm", help="(default: shm)")
        command.add_argument("--ranks", type=positive, default=2, help="2 or more (default: 2)")
        if name in OPERATIONS:
            names = OPERATIONS[name]
            command.add_argument(
                "--only",
                nargs="+",
                choices=names,
                default=[],
                metavar="OPERATION",
                help="some of " + ", ".join(names),
            )
            command.add_argument("--rounds", type=positive, default=3, help="(default: 3)")
            command.add_argument("--plot", type=Path, metavar="PNG", help="also draw the speed-ups")
        if name == "recovery":
            command.add_argument("--rounds", type=positive, default=9, help="(default: 9)")
        if name == "mpi":
            command.add_argument("--still", action="store_true", help="leave the buffers alone")
    options = parser.parse_args()
    if options.ranks < 2:
        parser.error("--ranks must be 2 or more")
    path = getattr(options, "plot", None)
    if path and (path.suffix != ".png" or not os.access(path.parent, os.W_OK)):
        parser.error("--plot needs a name that ends in .png, in a folder that can be written")
    return options


def compare(commands: dict[str, list[str]], options: argparse.Namespace) -> None:
    outputs = dict.fromkeys(commands, "")
    for number in range(1, options.rounds + 1):
        for rival, command in commands.items():
            print(f"round {number} of {options.rounds}: {rival}", file=sys.stderr)
            outputs[rival] += subprocess.check_output([OFFLINE, *command, *options.only], text=True)
    grid = results.best_rivals(outputs)
    rival = "the best MPI" if options.benchmark.startswith("mpi") else "Gloo"
    link = "shared memory" if options.link == "shm" else "TCP"
    title = f"Speed-up over {rival}: {options.ranks} ranks, {link}"
    print(f"{title}. A cell is Sennit's microseconds per call (and the speed-up).\n")
    print(results.report(grid))
    if options.plot:
        results.plot(grid, title, options.plot)


def main() -> None:
    options = parse_arguments()
    os.environ.update(SENNIT_LINKS=options.link, OMP_NUM_THREADS="1", TORCH_CPP_LOG_LEVEL="ERROR")
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["SENNIT_INTERFACES"] = "lo"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    torchrun += ["--nproc-per-node", str(options.ranks)]
    through_torch = [*torchrun, str(HERE / "through_torch.py"), options.benchmark]
    if options.benchmark == "mpi":
        launchers = mpi_libraries.launchers(options.link, options.ranks)
        words = [options.link, "still" if options.still else "fresh"]
        commands = {
            name: one.command(options.ranks, str(mpi_libraries.build(one.package)), *words)
            for name, one in launchers.items()
        }
        compare(commands, options)
    elif options.benchmark == "mpi4py":
        launchers = mpi_libraries.launchers(options.link, options.ranks)
        words = [sys.executable, str(HERE / "against_mpi4py.py")]
        compare(
            {name: one.command(options.ranks, *words) for name, one in launchers.items()}, options
        )
    elif options.benchmark == "jax":
        compare(
            {"Gloo": [sys.executable, str(HERE / "through_jax.py"), str(options.ranks)]}, options
        )
    elif options.benchmark == "gloo":
        compare({"Gloo": through_torch}, options)
    elif options.benchmark == "decode":
        example = HERE.parent / "examples/tensor_parallel_decode.py"
        subprocess.run([*torchrun, str(example)], check=True)
    elif options.benchmark == "recovery":
        words = [str(HERE / "recovery.py"), str(options.ranks), str(options.rounds)]
        subprocess.run([OFFLINE, sys.executable, *words], check=True)
    else:
        subprocess.run([OFFLINE, *through_torch], check=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"scripts/benchmark: {error}")
