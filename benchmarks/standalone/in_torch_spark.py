"""PyTorch's own periodic averaging under TorchDistributor. Ranks read their own files, led by no driver."""

import itertools
import os

from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import SparkSession


def train():
    import numpy as np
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
    folder, stored = trial.job["inputs"]["minibatches"], trial.job["spec"]["stored_rounds"]
    firsts = itertools.cycle(range(5 * dist.get_rank(), 10 * stored, 10))
    for _ in trial.steps(itertools.count()):
        for first in itertools.islice(firsts, 10):
            for number in range(first, first + 5):
                rows = torch.from_numpy(np.fromfile(f"{folder}/{number:08}", "<f4").reshape(32, -1))
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(rows[:, :-1]), rows[:, -1].long()).backward()
                optimizer.step()
            momenta = [state["momentum_buffer"] for state in optimizer.state.values()]
            average_parameters(iter([*net.parameters(), *momenta]), dist.group.WORLD)


os.environ.update(SPARK_LOCAL_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
TorchDistributor(num_processes=2, local_mode=False, use_gpu=False).run(train)
