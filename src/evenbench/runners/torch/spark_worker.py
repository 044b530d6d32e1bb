"""One worker of parameter averaging. It is sent to the executors by value, so they need only PyTorch."""

from __future__ import annotations

import json
import os
import time
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from evenbench.runners.torch.net_layers import Net


def work(address: tuple[str, int], key: bytes, spec: dict[str, Any], params: dict[str, Any], start: Any) -> None:
    """Take a round for each request from the driver, which names the minibatches or sends them."""
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    if address[0] == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    dist.init_process_group("gloo")
    net = Net(spec["layers"], start, "cpu")
    trained = [tensor for tensor in net.parameters() if tensor.requires_grad]
    optimizer = torch.optim.SGD(trained, params["lr"], spec["momentum"], nesterov=True, fused=True)
    driver = Client(address, authkey=key)
    driver.send_bytes(str(dist.get_rank()).encode())
    while True:
        request = json.loads(driver.recv_bytes())
        if request["do"] == "end":
            break
        if request["do"] == "weights":
            for tensor in net.named_weights().values():
                driver.send_bytes(tensor.numpy().tobytes())
            continue
        began = time.perf_counter()
        contents = [driver.recv_bytes() if request["sent"] else Path(path).read_bytes() for path in request["paths"]]
        batches = [torch.tensor(np.frombuffer(content, "<f4").reshape(params["minibatch"], -1)) for content in contents]
        loaded = time.perf_counter()
        for rows in batches:
            optimizer.zero_grad()
            scores = net(rows[:, :-1].reshape(-1, *spec["input_shape"]))
            torch.nn.functional.cross_entropy(scores, rows[:, -1].long()).backward()
            optimizer.step()
        computed = time.perf_counter()
        average(
            [*(tensor.data for tensor in trained), *(optimizer.state[tensor]["momentum_buffer"] for tensor in trained)]
        )
        driver.send_bytes(json.dumps([loaded - began, computed - loaded]).encode())
    dist.barrier()
    dist.destroy_process_group()


def average(tensors: list[Any]) -> None:
    flat = torch.cat([tensor.flatten() for tensor in tensors]).div_(dist.get_world_size())
    dist.all_reduce(flat)
    for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))
