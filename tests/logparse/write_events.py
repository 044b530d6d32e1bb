"""Write a job's events with a real writer: `python write_events.py torch|tensorboardX FOLDER`.

Steps take 2 s, and every fifth is followed by a validation of 7 s. The job dies after step 14, and is resumed from step
10. samples/events is what torch wrote.
"""

import sys

START = 1_800_000_000


def events(first, last, clock):
    for step in range(first, last + 1):
        clock += 2
        yield "lr", 0.0, step, clock
        yield "Loss/train", 10 / step, step, clock
        if step % 3 == 0:
            yield "tokens", 1.0, 4096 * step, clock
        if step % 5 == 0:
            clock += 7
            yield "Loss/val", 20 / step, step, clock


if __name__ == "__main__":
    import numpy

    library, folder = sys.argv[1:]
    if library == "torch":
        from torch.utils.tensorboard import SummaryWriter
    else:
        from tensorboardX import SummaryWriter

    for name, attempt in (("b", events(1, 14, START)), ("a", events(11, 24, START + 100))):
        # torch's new style is a tensor, as TensorFlow 2 writes.
        style = {"new_style": name == "a"} if library == "torch" else {}
        with SummaryWriter(folder, filename_suffix=name) as writer:
            writer.add_text("notes", "a sample")
            writer.add_histogram("weights", numpy.arange(4), 0, bins=2)
            for tag, value, step, clock in attempt:
                writer.add_scalar(tag, value, step, walltime=clock, **style)
