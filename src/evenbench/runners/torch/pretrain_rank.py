"""One rank's life. It is marked before PyTorch is imported, since that is most of a restart."""

from __future__ import annotations

import os

from evenbench import trial

if __name__ == "__main__":
    if os.environ["RANK"] == "0":
        trial.mark("started")

    from torch.distributed.elastic.multiprocessing.errors import record

    from evenbench.runners.torch.pretrain_loop import main

    record(main)()
