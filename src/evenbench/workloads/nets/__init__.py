"""Classifiers declared as layers and an optimiser, which every framework's adapter builds alike."""

from evenbench.workloads.nets.settings import NetSettings
from evenbench.workloads.nets.workload import NetWorkload

POOL = {"maxpool": 2}
MLP = [{"dense": 1000}, "relu", {"dense": 10}]
# The classic Caffe LeNet has no activation after its convolutions.
LENET = [{"conv": 20, "kernel": 5}, POOL, {"conv": 50, "kernel": 5}, POOL, {"dense": 500}, "relu", {"dense": 10}]
MNIST = {"data": "mnist", "epochs": 15}

WORKLOADS = [
    NetWorkload(
        "mnist-mlp",
        "MNIST with one hidden layer of 1,000 units",
        "nets",
        NetSettings,
        MNIST | {"layers": MLP, "lr": 0.006, "weight_decay": 1e-4, "target": 0.97},
    ),
    NetWorkload(
        "mnist-lenet",
        "MNIST with two convolutions and two dense layers",
        "nets",
        NetSettings,
        MNIST | {"layers": LENET, "lr": 0.01, "weight_decay": 5e-4, "target": 0.98},
    ),
    NetWorkload("net", "Your own classifier: give `layers` and `data`", "nets", NetSettings),
]
