"""Trains one network alone and in two processes, and saves the results in the folder given."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

from mamdeploy.torch import BetaSchedule, BinaryLinear, MAMLinear, Pruner


def train(rank, folder):
    torch.manual_seed(0)
    network = nn.Sequential(MAMLinear(12, 16, splits=2), nn.ReLU(), MAMLinear(16, 8), BinaryLinear(8, 2))
    x, targets = torch.randn(8, 12), torch.randn(8, 2)
    if rank is not None:
        store = distributed.FileStore(str(folder / "store"), 2)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        x, targets = x[rank::2], targets[rank::2]
    trained = network if rank is None else nn.parallel.DistributedDataParallel(network)
    schedule, pruner = BetaSchedule(trained, 2), Pruner(trained)
    optimizer = torch.optim.SGD(trained.parameters(), 0.01)
    pruner.prune_to(0.5)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.mse_loss(trained(x), targets).backward()
        optimizer.step()
        pruner.apply()
        schedule.step()
    torch.save(network.state_dict(), folder / f"{'alone' if rank is None else rank}.pt")
    if rank is not None:
        distributed.barrier()
        # Gloo's destructor holds the GIL while it joins a thread that may be waiting for it.
        os._exit(0)


if __name__ == "__main__":
    # Forked processes need not import PyTorch again.
    train(None, Path(sys.argv[1]))
    torch.multiprocessing.start_processes(train, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
