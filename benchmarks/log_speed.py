"""`evenbench analyze` as a whole process on a log of 1 GB in each form, or of 2.9 million steps if that is less."""

import json
import shlex
import struct
import sys
import tempfile
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from common import options, run

from evenbench.logparse import tensorboard

MOST_STEPS = 2_900_000
STEP = (
    "[rank{rank}]: [{moment}] iteration {step:8}/ 9000000 | consumed samples: {step:12} | elapsed time per iteration "
    "(ms): 451.3 | learning rate: 2.500000E-04 | global batch size:     8 | lm loss: 9.745323E+00 | loss scale: 1.0 | "
    "grad norm: 2.872 | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
)
OTHER = (
    "[rank{rank}]: node-17:4121:4388 [0] NCCL INFO AllReduce: opCount {step:x} count 52428800 datatype 9 op 0 root 0\n"
)
SCALARS = {"train/loss": 2.718281828459045} | {f"grad_norm/layer_{layer}": 1 / (7 + layer) for layer in range(19)}
CSV_CELLS = ",".join(map(str, SCALARS.values()))
JSON_FIELDS = json.dumps(SCALARS)[1:]


def console(ranks, others):
    text = "".join((STEP + others * OTHER).replace("{rank}", str(rank)) for rank in range(ranks))
    return lambda step: text.format(moment=datetime(2026, 1, 1) + timedelta(seconds=step // 2), step=step).encode()


def nanogpt(step):
    return b"iter %d: loss 2.7183, time 451.30ms, mfu 35.21%%\n" % step


def csv_row(step):
    header = f"step,timestamp,{','.join(SCALARS)}\n" if step == 1 else ""
    return f"{header}{step},{1.8e9 + step / 2},{CSV_CELLS}\n".encode()


def json_line(step):
    return f'{{"step": {step}, "timestamp": {1.8e9 + step / 2}, {JSON_FIELDS}\n'.encode()


def summary(tag, **value):
    event = tensorboard._event_class()()
    event.summary.value.add(tag=tag.encode(), **value)
    return event.SerializeToString()


def events(summaries, step):
    opening = tensorboard._event_class()(wall_time=1.8e9 + step / 2, step=step).SerializeToString()
    records = (opening + data for data in summaries)
    return b"".join(
        struct.pack("<QI", len(data), tensorboard._checksum_of(len(data))) + data + bytes(4) for data in records
    )


SCALAR_EVENTS = [summary(tag, simple_value=value) for tag, value in SCALARS.items()]
IMAGE_EVENT = summary("samples", tensor={"tensor_content": bytes(20_000)})
#: What each kind of log has for a step.
KINDS = {
    "8 ranks with other output": console(ranks=8, others=4),
    "8 ranks, steps alone": console(ranks=8, others=0),
    "every line a new step": console(ranks=1, others=0),
    "nanoGPT": nanogpt,
    "CSV of 20 scalars": csv_row,
    "JSON lines of 20 scalars": json_line,
    "events of 20 scalars": partial(events, SCALAR_EVENTS),
    "events of 20 scalars and an image": partial(events, [*SCALAR_EVENTS, IMAGE_EVENT]),
}

if __name__ == "__main__":
    chosen = options(__doc__, megabytes=1000, kinds=len(KINDS))
    for kind, bytes_of in list(KINDS.items())[: chosen.kinds]:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "job.log")
            steps = min(MOST_STEPS, chosen.megabytes * 10**6 // len(bytes_of(100_000)))
            with log.open("wb") as file:
                file.writelines(map(bytes_of, range(1, steps)))
            command = f"cd {shlex.quote(folder)} && {shlex.quote(sys.executable)} -m evenbench analyze job.log"
            (row,) = run({"contenders": [{"command": command}]}, rounds=1).results
            assert row["status"] == "ok", row["reason"]
            wall, peak = (row["metrics"][name]["value"] for name in ("wall_s", "peak_memory_bytes"))
            rates = f"{log.stat().st_size / 1e6 / wall:.0f} MB/s, {steps / wall:,.0f} steps a second"
            print(f"{kind}: {rates}, in {peak / 1e6:.0f} MB")
