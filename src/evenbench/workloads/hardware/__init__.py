"""The two things that a cluster is for: multiplying matrices, and summing them over its devices."""

from evenbench.workloads.hardware.workloads import AllReduce, AllReduceSettings, Matmul, MatmulSettings

WORKLOADS = [
    Matmul(
        "matmul", "A matrix product on each device, against its peak", "hardware", MatmulSettings, contenders=("torch",)
    ),
    AllReduce(
        "all-reduce",
        "Bus bandwidth by message size, on NCCL or gloo",
        "hardware",
        AllReduceSettings,
        {"message_bytes": [2**16, 2**20, 2**24, 2**28]},
        contenders=("torch",),
    ),
]
