"""What a cluster is accepted by: its devices' arithmetic and memory, its network, and their health."""

from evenbench.workloads.hardware.diagnostics import (
    BurnIn,
    BurnInSettings,
    DcgmDiag,
    DcgmSettings,
    LinkSettings,
    LinkSweep,
    NcclTests,
    NcclTestsSettings,
)
from evenbench.workloads.hardware.workloads import (
    Collective,
    CollectiveSettings,
    Copy,
    CopySettings,
    Matmul,
    MatmulSettings,
)

TORCH = ("torch",)
MESSAGE_SIZES = {"message_bytes": [2**16, 2**20, 2**24, 2**28]}
COLLECTIVES = {
    "all-reduce": "Bus bandwidth by message size, on NCCL or gloo",
    "all-gather": "Bus bandwidth when every device gets every other's part",
    "all-to-all": "Bus bandwidth when every device sends each other a part of its own",
}
COPIES = {
    "memory-bandwidth": "A copy within each device's memory",
    "host-to-device": "A copy from the host's memory to each device",
}

WORKLOADS = [
    Matmul("matmul", "A matrix product on each device, against its peak", "hardware", MatmulSettings, contenders=TORCH),
    *(
        Collective(name, summary, "hardware", CollectiveSettings, MESSAGE_SIZES, contenders=TORCH)
        for name, summary in COLLECTIVES.items()
    ),
    *(Copy(name, summary, "hardware", CopySettings, contenders=TORCH) for name, summary in COPIES.items()),
    BurnIn(
        "burn-in", "Minutes of full load, with every result checked", "diagnostics", BurnInSettings, contenders=TORCH
    ),
    LinkSweep(
        "links", "Bandwidth between pairs of nodes, to find a bad link", "diagnostics", LinkSettings, contenders=TORCH
    ),
    NcclTests("nccl-tests", "NVIDIA's nccl-tests, where installed", "diagnostics", NcclTestsSettings, contenders=TORCH),
    DcgmDiag("dcgm-diag", "NVIDIA's `dcgmi diag`, where installed", "diagnostics", DcgmSettings, contenders=TORCH),
]
