"""`evenbench analyze` as a whole process on a console log of 1 GB."""

import shlex
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from common import options, run

STEP = (
    "[rank{rank}]: [{moment}] iteration {step:8}/ 9000000 | consumed samples: {step:12} | elapsed time per iteration "
    "(ms): 451.3 | learning rate: 2.500000E-04 | global batch size:     8 | lm loss: 9.745323E+00 | loss scale: 1.0 | "
    "grad norm: 2.872 | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
)
OTHER = (
    "[rank{rank}]: node-17:4121:4388 [0] NCCL INFO AllReduce: opCount {step:x} count 52428800 datatype 9 op 0 root 0\n"
)
#: The ranks that print each step, and how many other lines each prints.
KINDS = {"8 ranks with other output": (8, 4), "8 ranks, steps alone": (8, 0), "every line a new step": (1, 0)}

if __name__ == "__main__":
    chosen = options(__doc__, megabytes=1000, kinds=len(KINDS))
    for kind, (ranks, others) in list(KINDS.items())[: chosen.kinds]:
        with tempfile.TemporaryDirectory() as folder:
            text = "".join((STEP + others * OTHER).replace("{rank}", str(rank)) for rank in range(ranks))
            with (log := Path(folder, "job.log")).open("w") as file:
                for step in range(1, chosen.megabytes * 10**6 // len(text.format(moment=datetime.min, step=1))):
                    file.write(text.format(moment=datetime(2026, 1, 1) + timedelta(seconds=step // 2), step=step))
            command = f"cd {shlex.quote(folder)} && {shlex.quote(sys.executable)} -m evenbench analyze job.log"
            (row,) = run({"contenders": [{"command": command}]}, rounds=1).results
            assert row["status"] == "ok", row["reason"]
            wall, peak = (row["metrics"][name]["value"] for name in ("wall_s", "peak_memory_bytes"))
            print(f"{kind}: {log.stat().st_size / 1e6 / wall:.0f} MB/s in {peak / 1e6:.0f} MB")
