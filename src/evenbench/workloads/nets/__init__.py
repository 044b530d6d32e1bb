"""Nets declared as layers and an optimiser, which every framework's adapter builds alike."""

from typing import Any

from evenbench.workloads.nets.settings import NetSettings
from evenbench.workloads.nets.workload import NetWorkload


def _conv(filters: int, kernel: int, **keys: int) -> dict[str, int]:
    return {"conv": filters, "kernel": kernel, "padding": kernel // 2, **keys}


def _net(name: str, summary: str, **defaults: Any) -> NetWorkload:
    return NetWorkload(name, summary, "nets", NetSettings, defaults)


POOL = {"maxpool": 2}
CLASSES = {"dense": "classes"}
MLP = [{"dense": 1000}, "relu", {"dense": 10}]
# The classic Caffe LeNet has no activation after its convolutions.
LENET = [{"conv": 20, "kernel": 5}, POOL, {"conv": 50, "kernel": 5}, POOL, {"dense": 500}, "relu", {"dense": 10}]
# Caffe rounds a pool's size up, which on even sides is the padding `same`.
MAX = {"maxpool": 3, "stride": 2, "padding": "same"}
MEAN = {"avgpool": 3, "stride": 2, "padding": "same"}
QUICK = [_conv(32, 5), MAX, "relu", _conv(32, 5), "relu", MEAN, _conv(64, 5), "relu", MEAN, {"dense": 64}, CLASSES]
OVERLAPPING = {"maxpool": 3, "stride": 2}
ALEXNET = [
    *(_conv(96, 11, stride=4, padding=3), "relu", {"lrn": 5}, OVERLAPPING),
    *(_conv(256, 5), "relu", {"lrn": 5}, OVERLAPPING),
    *(_conv(384, 3), "relu", _conv(384, 3), "relu", _conv(256, 3), "relu", OVERLAPPING),
    *({"dense": 4096}, "relu", {"dropout": 0.5}) * 2,
    CLASSES,
]
AUTOENCODER = [{"dense": 256}, "relu", {"dense": 32}, {"dense": 256}, "relu", {"dense": "inputs"}, "sigmoid"]
MNIST: dict[str, Any] = {"data": "mnist", "epochs": 15}
ADAM: dict[str, Any] = {"data": "mnist", "epochs": 5, "optimizer": "adam", "lr": 1e-3}

WORKLOADS = [
    _net(
        "mnist-mlp",
        "MNIST with one hidden layer of 1,000 units",
        **MNIST | {"layers": MLP, "lr": 0.006, "weight_decay": 1e-4, "target": 0.97},
    ),
    _net(
        "mnist-lenet",
        "MNIST with two convolutions and two dense layers",
        **MNIST | {"layers": LENET, "lr": 0.01, "weight_decay": 5e-4, "target": 0.98},
    ),
    _net(
        "cifar10-convnet",
        "CIFAR-10 with Caffe's quick net of three convolutions",
        layers=QUICK,
        data="cifar10",
        epochs=8,
        lr=0.01,
        weight_decay=4e-3,
    ),
    _net(
        "alexnet",
        "AlexNet, on a folder of images or on random ones of ImageNet's shape",
        layers=ALEXNET,
        data="imagenet",
        image_size=224,
        batch_size=128,
        weight_decay=5e-4,
    ),
    _net("lstm", "An LSTM that reads MNIST's images row by row", **ADAM, layers=[{"lstm": 128}, CLASSES], target=0.95),
    _net(
        "autoencoder",
        "MNIST's images through a code of 32 numbers",
        **ADAM | {"layers": AUTOENCODER, "loss": "squared_error", "targets": "inputs", "target": 0.8},
    ),
    _net(
        "rbm",
        "A restricted Boltzmann machine on MNIST, by contrastive divergence",
        layers=[{"rbm": 500}],
        data="mnist",
        epochs=5,
        weight_decay=2e-4,
        target=0.8,
    ),
    _net("net", "Your own net: give `layers` and `data`"),
]
