"""PyTorch's own periodic averaging under TorchDistributor. The ranks keep their data, and no driver leads them."""

import itertools
import os

from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import SparkSession


def train():
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.distributed.algorithms.model_averaging.utils import average_parameters

    from evenbench import trial

    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    width = trial.job["spec"]["layers"][0]["size"]
    net = nn.Sequential(nn.Linear(128, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
    optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9, nesterov=True, fused=True)
    inputs, labels = torch.rand(10, 5, 32, 128), torch.randint(128, (10, 5, 32))
    for _ in trial.steps(itertools.count()):
        for xs, ys in zip(inputs, labels, strict=True):
            for x, y in zip(xs, ys, strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(x), y).backward()
                optimizer.step()
            momenta = [state["momentum_buffer"] for state in optimizer.state.values()]
            average_parameters(iter([*net.parameters(), *momenta]), dist.group.WORLD)


os.environ.update(SPARK_LOCAL_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
TorchDistributor(num_processes=2, local_mode=False, use_gpu=False).run(train)
