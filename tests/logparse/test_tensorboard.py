"""TensorBoard's events, as real writers make them and as jobs lay them out."""

import gzip
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from log_support import assert_gives, read, written
from services import installed

from evenbench.errors import InputError
from evenbench.logparse import reading, scalars, tensorboard

HERE = Path(__file__).parent
SAMPLE = HERE / "samples/events"
#: As write_events.py describes it.
RESUMED = {"step_s": 2, "restarts": 1, "redone_steps": 4, "last_logged_step": 24, "loss": 10 / 24, "stalls": 0}


def record(data):
    return struct.pack("<QI", len(data), tensorboard._checksum_of(len(data))) + data + bytes(4)


def scalar(tag, step, clock, value=1.0):
    event = tensorboard._event_class()(wall_time=1.8e9 + clock, step=step)
    event.summary.value.add(tag=tag.encode(), simple_value=value)
    return record(event.SerializeToString())


def losses(steps, clock=0, tag="loss"):
    return b"".join(scalar(tag, step, clock + 2 * step) for step in steps)


@pytest.mark.parametrize("sample_rows", [4, 2000])
def test_the_files_of_a_resumed_job_go_by_their_dates(sample_rows, monkeypatch):
    monkeypatch.setattr(scalars, "SAMPLE_ROWS", sample_rows)
    assert_gives(SAMPLE, **RESUMED)


@pytest.mark.slow
def test_what_tensorboardx_writes_is_read():
    python = installed("tensorboardX").python
    subprocess.run([python, HERE / "write_events.py", "tensorboardX", "job"], check=True)
    assert_gives("job", **RESUMED)


@pytest.mark.parametrize(
    "change",
    [gzip.compress, lambda data: data + scalar("Loss/train", 15, 99)[:-9], lambda data: record(bytes(2**21)) + data],
    ids=["gzip", "cut", "a large event"],
)
def test_one_file_as_users_have_it(change, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1000)
    assert_gives(written(change((SAMPLE / "events.out.tfevents.b").read_bytes())), step_s=2, last_logged_step=14)


def test_a_folder_with_other_files_gives_its_events():
    shutil.copytree(SAMPLE, "job")
    written("epoch,step,train_loss\n0,1,2.0\n", "job/metrics.csv")
    written("lr: 0.1\n", "job/hparams.yaml")
    assert_gives("job", **RESUMED)


def test_a_resume_in_a_new_folder_is_no_slow_step():
    written(losses(range(1, 21)), "job/version_0/events")
    written(losses(range(21, 41), clock=900), "job/version_1/events")
    assert_gives("job", step_s=2, restarts=1, redone_steps=0)


def test_ranks_repeat_each_other():
    for rank in range(2):
        written(losses(range(1, 21), clock=rank / 100), f"job/rank_{rank}/events")
    assert_gives("job", step_s=2, restarts=0, steps=15)


def test_validation_in_a_folder_of_its_own_is_no_step_time():
    written(losses(range(1, 11)) + losses(range(11, 21), clock=30), "job/train/events")
    written(scalar("loss", 10, 50), "job/validation/events")
    assert_gives("job", step_s=2, restarts=0)


@pytest.mark.parametrize("step_of", [lambda step: step, lambda step: step // 5], ids=["by step", "by epoch"])
def test_a_validation_that_is_logged_with_its_step_is_no_step_time(step_of):
    events = b""
    for step in range(1, 31):
        clock = 2 * step + 30 * (step // 5)
        events += scalar("loss", step, clock)
        if step % 5 == 0:
            events += scalar("val_loss", step_of(step), clock + 0.001)
    assert_gives(written(events), step_s=2)


def test_a_scalar_that_is_logged_before_its_step_is_not_the_steps_end():
    events = (
        scalar("lr", step, 9 * step) + scalar("loss", step, 9 * step + 2) + scalar("val_loss", step, 9 * step + 9)
        for step in range(1, 21)
    )
    assert_gives(written(b"".join(events)), step_s=2)


def test_a_stated_time_comes_before_the_clock():
    events = (
        scalar("lm loss", step, 3 * step)
        + scalar("lm loss vs samples", 8 * step, 3 * step)
        + scalar("iteration-time", step, 3 * step, 2.0)
        for step in range(1, 21)
    )
    assert_gives(written(b"".join(events)), step_s=2, last_logged_step=20, loss=1)


def test_without_a_loss_the_commonest_scalar_marks_the_steps():
    assert_gives(written(scalar("size", 7, 0) + losses(range(1, 21), tag="reward")), step_s=2, loss=None)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/events": losses(range(1, 21)), "b/events": losses(range(1, 21), clock=900)}, "several runs"),
        ({"events": losses(range(20), tag="epoch_loss")}, "only for whole epochs"),
        ({"events": losses(range(20), tag="eval/loss")}, "no times"),
        ({"events": losses(range(9)) + b"\xff" * 40}, "damaged"),
        ({"events": losses(range(9)) + record(b"\xff")}, "record 10 is damaged"),
    ],
    ids=range(5),
)
def test_events_that_give_no_step_time_say_why(files, words):
    for name, content in files.items():
        written(content, f"job/{name}")
    with pytest.raises(InputError, match=words):
        read("job")
