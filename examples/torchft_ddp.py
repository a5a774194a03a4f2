"""Trains under torchft, with Sennit between the replicas. Each replica may die, and may return.

torchft_lighthouse --min_replicas 1 --join_timeout_ms 1000 --bind 127.0.0.1:29510
export TORCHFT_LIGHTHOUSE=http://127.0.0.1:29510
torchrun --master-port 29601 examples/torchft_ddp.py  # and so on, with a port for each replica
"""

import argparse
import hashlib
import os
import socket
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torchft
from torch import nn
from torchft.checkpointing.pg_transport import PGTransport
from torchft.process_group import ProcessGroupWrapper

import sennit.torch


class ProcessGroupSennit(ProcessGroupWrapper):
    """Takes the place of torchft.ProcessGroupGloo and torchft.ProcessGroupNCCL."""

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        return sennit.torch.ProcessGroup(store, rank, world_size, timeout=self._timeout)

    def getBackendName(self) -> str:  # noqa: N802
        return "torchft-sennit"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--min-replicas", type=int, default=1)
    parser.add_argument("--host", default=socket.gethostname(), help="where others find this one")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
    adam = torch.optim.Adam(model.parameters(), lr=0.01)

    def load(state: dict[str, Any]) -> None:
        model.load_state_dict(state["model"])
        adam.load_state_dict(state["adam"])

    group = ProcessGroupSennit()
    manager = torchft.Manager(
        group,
        load_state_dict=load,
        state_dict=lambda: {"model": model.state_dict(), "adam": adam.state_dict()},
        min_replica_size=options.min_replicas,
        hostname=options.host,
        checkpoint_transport=PGTransport(group, timedelta(minutes=1), torch.device("cpu")),
    )
    network = torchft.DistributedDataParallel(manager, model)
    optimizer = torchft.Optimizer(manager, adam)

    generator = torch.Generator().manual_seed(os.getpid())
    while manager.current_step() < options.steps:
        x = torch.randn(32, 8, generator=generator)
        optimizer.zero_grad()  # which asks for a quorum
        nn.functional.mse_loss(network(x), x.sin().sum(dim=1, keepdim=True)).backward()
        optimizer.step()  # which does nothing if the step has failed
        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        digest = hashlib.sha256(weights.tobytes()).hexdigest()[:12]
        step, replicas = manager.current_step(), manager.num_participants()
        print(f"step {step}: {replicas} replicas, weights {digest}", flush=True)
        time.sleep(0.1)  # as a larger model would
    manager.shutdown()


if __name__ == "__main__":
    main()
