"""Evaluations, saves and resumes are no step time, in any format."""

import json

import pytest
from log_support import assert_gives, date, read, written

from evenbench.errors import InputError
from evenbench.logparse import lines

OPENING = (
    "Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard={devices}, cp=1, tp=1, ep=1\n"
    "Building llama3 8B\nCUDA capacity: NVIDIA B200 with 178.35GiB memory\n--training.dtype=bfloat16\n"
    "Trainer is initialized with 32768 tokens per DP rank, 262144 tokens per train step, "
    "gradient accumulation steps 1, maximum context length 8192, total steps 20 (warmup 2)\n"
    "Training starts at step 1\n"
)


def titan(steps, log_every=1, validate_every=10**9, save_every=10**9, clock=0, step_s=4, devices=8, ranks=1):
    """A validation takes 12 s, and a save 30 s."""
    yield OPENING.format(devices=devices)
    for step in steps:
        messages = [(step_s, f"step: {step:2}  loss: 6.9  tps: 8,192  mfu: 21.08%" if step % log_every == 0 else "")]
        if step % save_every == 0:
            messages.append((30, "Finished saving the checkpoint in 30.00 seconds."))
        if step % validate_every == 0:
            messages.append((12, f"validate step: {step:2}  loss: 9.9  tps: 20,000"))
        for seconds, message in messages:
            clock += seconds
            yield from (f"[rank{rank}]:[titan] {date(clock)},00{rank} - INFO - {message}\n" for rank in range(ranks))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "every",
    [
        {"validate_every": 1},
        {"validate_every": 7},
        {"save_every": 1},
        {"save_every": 5, "validate_every": 5},
        {"log_every": 10, "validate_every": 4},
        {"log_every": 10, "save_every": 5},
    ],
    ids=str,
)
def test_torchtitans_validations_and_saves_are_no_step_time(every, ranks, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1500)
    found = read(written(titan(range(1, 101), ranks=ranks, **every)))
    assert (found["step_s"], found["tokens_per_s"]) == pytest.approx((4, 65_536), rel=1e-3)
    assert (found["restarts"], found["stalls"], found["loss"]) == (0, 0, 6.9)


def test_pauses_are_lost_time():
    assert_gives(written(titan(range(1, 21), validate_every=1)), goodput_fraction=4 / 16)


def test_torchtitans_opening_line_gives_the_batch_and_length():
    assert_gives(written(titan(range(1, 21))), batch_size=32, sequence_length=8192, mfu=474.4221 / 2250)


def test_a_job_that_was_resumed_on_more_devices_is_timed_from_there():
    log = [*titan(range(1, 21)), *titan(range(21, 41), clock=500, step_s=2, devices=16)]
    assert_gives(written(log), step_s=2, devices=16, restarts=1, mfu=474.4221 / 2250)


MEGATRON = " iteration {step}/ 99 | elapsed time per iteration (ms): {ms} | lm loss: 2.0 |"
VALIDATED = " validation loss at iteration {step} | lm loss value: 2.1 |"
#: A step's line, and the message of a pause that follows it. The next step's time includes the pause.
TIMERS_THAT_RUN_ON = {
    "an old Megatron-LM": (MEGATRON, VALIDATED),
    "Megatron-DeepSpeed": (MEGATRON + " samples per second: 1.0 |", "  successfully saved checkpoint at iteration 9"),
    "MaxText": (
        "completed step: {step}, seconds: {s}, loss: 2",
        "Completed eval after train step {step},",
    ),
    "MaxText's save": ("completed step: {step}, seconds: {s}, loss: 2", "Saved a checkpoint at step {step}."),
    "nanoGPT": ("iter {step}: loss 2.0000, time {ms}ms, mfu -100.00%", "step {step}: train loss 2.1, val loss 2.2"),
    "build-nanogpt": ("step {step:5} | loss: 2.000000 | lr 6e-04 | dt: {ms}ms | tok/sec: 9.0", "validation loss: 2.2"),
}


def paused(line, message, every, pause_s=8):
    for step in range(1, 46):
        seconds = 2.0 + (pause_s if (step - 1) % every == 0 else 0)
        yield line.format(step=step, s=seconds, ms=1000 * seconds) + "\n"
        if step % every == 0:
            yield message.format(step=step) + "\n"


@pytest.mark.parametrize("name", TIMERS_THAT_RUN_ON)
def test_a_time_that_includes_a_pause_is_left_out(name):
    log = paused(*TIMERS_THAT_RUN_ON[name], every=10)
    assert_gives(written(log), step_s=2, steps=36, stalls=0, loss=2, goodput_fraction=80 / (80 + 4 * 8))


@pytest.mark.parametrize("name", list(TIMERS_THAT_RUN_ON)[1:])
def test_if_all_times_include_a_pause_there_is_no_step_time(name):
    with pytest.raises(InputError, match="includes an evaluation or a save of unknown length"):
        read(written(paused(*TIMERS_THAT_RUN_ON[name], every=1)))


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (MEGATRON, VALIDATED),
        ("step {step:05}/00099 (1.00%) | loss: 2.0 | dt: {ms}ms | tok/sec: 9", "Step {step:05} | Validation bpb: 1.0"),
        ("step {step:4}/99 | loss 2.000000 (+nanz)| lr 1e-04 | {ms} ms | 40.0% bf16 MFU | 9 tok/s", "val loss 2.2"),
    ],
    ids=["Megatron-LM", "nanochat", "llm.c"],
)
def test_a_timer_that_stops_gives_every_step_and_without_dates_no_goodput(line, message, every):
    assert_gives(written(paused(line, message, every, pause_s=0)), step_s=2, steps=40, loss=2, goodput_fraction=None)


def test_nanogpt_states_one_step_of_those_between_its_lines():
    log = ["tokens per iteration will be: 491,520\n"]
    for step in range(0, 200, 10):
        if step == 100:
            log.append("step 100: train loss 2.1, val loss 2.2\n")
        log.append(f"iter {step}: loss 2.0, time {32_000 if step == 100 else 2000}.00ms, mfu 30.00%\n")
    assert_gives(written(log), step_s=2, tokens_per_s=245_760, goodput_fraction=300 / 330)


def test_the_speedruns_clock_is_reset_after_ten_steps_and_stops_for_validation():
    log = []
    for step in range(1, 41):
        clock = 150 * (step - 10) if step > 10 else 9000 + 150 * step
        log.append(f"step:{step}/40 train_loss:3.0 train_time:{clock}ms step_avg:nanms\n")
        if step % 20 == 0:
            log.append(f"step:{step}/40 val_loss:9.0 train_time:{clock}ms step_avg:nanms\n")
    assert_gives(written(log), step_s=0.15, restarts=0, loss=3, goodput_fraction=None)


def test_a_speedrun_that_logs_only_its_validations_in_seconds():
    log = [
        f"step:{step}/1000 val_loss:4.0 train_time:{0.15 * step:.3f}s step_avg:150ms\n" for step in range(0, 1001, 125)
    ]
    assert_gives(written(log), step_s=0.15)


def test_makemore_states_every_tenth_steps_time():
    log = [f"step {step} | loss 2.0000 | step time 70.00ms\n" for step in range(0, 200, 10)]
    assert_gives(written(log), step_s=0.07, loss=2)


def trainer_console(steps, message="", pause_s=0):
    clock = 0
    yield f"\r| {steps[0] - 1}/99 [00:00<?, ?it/s]"
    for step in steps:
        clock += 2
        yield f"\r| {step}/99 [{clock // 60:02}:{clock % 60:02}<00:01]\r{{'loss': {step}}}\n"
        if step % 10 == 0:
            yield message + "\n"
            clock += pause_s


@pytest.mark.parametrize(
    "message",
    [
        "{'eval_loss': 1, 'eval_runtime': 5.0}",
        "{'eval_a_runtime': 20.0}",
        "Saving model checkpoint to x",
    ],
    ids=["a save after an evaluation", "a named set", "a save"],
)
def test_the_trainers_bar_runs_on_through_pauses(message):
    assert_gives(written(trainer_console(range(1, 46), message, 20)), step_s=2, stalls=0, goodput_fraction=0.5)


def test_an_evaluations_bar_as_long_as_the_trainings_is_no_restart():
    bar = "".join(f"\r| {batch}/99 [00:{batch // 5:02}<00:01]" for batch in range(100))
    log = trainer_console(range(1, 46), bar + "\n{'eval_loss': 1, 'eval_runtime': 20.0}", 20)
    assert_gives(written(log), step_s=2, restarts=0)


def test_a_resumed_trainers_bar_begins_at_its_checkpoint():
    assert_gives(written([*trainer_console(range(1, 21)), *trainer_console(range(21, 41))]), step_s=2, restarts=1)


def trainer_state(loss=lambda step: 1.0, **summary):
    history = []
    for step in range(100, 1001, 100):
        history += [{"step": step, "loss": loss(step)}, {"step": step, "eval_loss": 1.0, "eval_runtime": 100.0}]
    history += [{"step": 1000, **summary}, {"step": 1000, "eval_runtime": 100.0}]
    return json.dumps({"log_history": history})


@pytest.mark.parametrize(
    ("state", "steps"),
    [
        (trainer_state(train_loss=1.0, train_runtime=3000.0, train_steps_per_second=0.333), 1000),
        (trainer_state(train_loss=0.2, train_runtime=600.0), 200),
        (trainer_state(train_loss=0.8, train_runtime=2400.0, train_steps_per_second=0.417), 800),
        (trainer_state(train_loss=1.0, train_runtime=600.0, train_steps_per_second=0.333), 200),
        (trainer_state(lambda step: 3 - step / 1000, train_loss=2.35, train_runtime=2400.0), 800),
    ],
    ids=["whole", "resumed late", "resumed early", "by its rate", "by its mean loss"],
)
def test_a_trainers_state_is_timed_from_its_last_start(state, steps):
    assert_gives(written(state), step_s=2, steps=steps, evaluation_s=steps)


def test_a_resumed_state_that_hides_its_start_gives_no_step_time():
    with pytest.raises(InputError, match=r"after a resume.*console log"):
        read(written(trainer_state(train_loss=1.0, train_runtime=600.0)))


def test_the_states_of_checkpoints_count_once():
    state = trainer_state(train_loss=1.0, train_runtime=3000.0)
    written(state, "job/trainer_state.json")
    written(json.dumps({"log_history": json.loads(state)["log_history"][:10]}), "job/z-500/trainer_state.json")
    assert_gives("job", step_s=2, evaluation_s=1000, restarts=0)


def test_a_state_with_the_time_so_far_shows_its_resume():
    history = []
    for step in range(10, 401, 10):
        since = (step - 1) % 200 + 1
        history.append({"step": step, "loss": 1.0, "train_runtime": 2 * since + 30 * ((since - 1) // 50)})
        if step % 50 == 0:
            history.append({"step": step, "eval_runtime": 30})
    assert_gives(written(json.dumps({"log_history": history})), step_s=2, restarts=1)


def test_mlperfs_blocks_leave_out_evaluations_and_the_time_that_the_job_was_down():
    events = [(0, "block_start", 0), (20, "block_stop", 10), (20, "block_start", 10), (500, "block_start", 10)]
    events += [(520, "eval_start", 20), (550, "eval_stop", 20), (550, "block_stop", 20)]
    log = (
        f":::MLLOG {json.dumps({'time_ms': 1000 * clock, 'key': key, 'value': None, 'metadata': {'step': step}})}\n"
        for clock, key, step in events
    )
    assert_gives(written(log), step_s=2, restarts=1, evaluation_s=30)
