"""CSV and JSON lines with a step and a time. Steps take 2 s in each."""

import json

import pytest
from log_support import assert_gives, date, read, written

from evenbench.errors import InputError
from evenbench.logparse import scalars

STEPS = range(1, 31)
START = 1_800_000_000


def table(header, row, steps=STEPS):
    return [header + "\r\n", *(row(step) + "\r\n" for step in steps)]


def json_lines(rows):
    return [json.dumps(row) + "\n" for row in rows]


TABLES = {
    "seconds since 1970": table("step,loss,timestamp", lambda step: f"{step},3,{START + 2 * step}"),
    "milliseconds since 1970": table("step,loss,time", lambda step: f"{step},3,{1000 * (START + 2 * step)}"),
    "dates": table("Time\tStep\tLoss", lambda step: f"{date(2 * step)}\t{step}\t3"),
    "a time so far": table("iter, loss, elapsed_ms", lambda step: f"{step}, 3, {2000 * step}"),
    "a step's time": table("step,loss,Step time (ms)", lambda step: f"{10 * step},3,2000"),
    "a time for every step": table("step,loss,time_s", lambda step: f"{step},3,2.0"),
    "a spreadsheet's": ["\ufeffRun 7;;\n\n", *table("step;loss;wall_s", lambda step: f"{step};3,0;{2 * step},5")],
    "a cut line": [*table("step,elapsed_s,loss", lambda step: f"{step},{2 * step},3"), "31,6"],
    "steps by epoch": table("epoch,step,loss,elapsed_s", lambda step: f"{step // 10},{step % 10},3,{2 * step}"),
    "repeated results": table("step,loss,val_loss,elapsed_s", lambda step: f"{step},3,4,{2 * step}"),
    "Lightning's ThroughputMonitor": table(
        "epoch,step,train/batches,train/time,train_loss,val_loss",
        lambda step: f",{step},{step},{2 * step},,\r\n0,{step},,,3,\r\n0,{step},,,,{step}",
    ),
    "W&B's history by pandas": table(
        ",_step,trainer/global_step,_runtime,_timestamp,train_loss",
        lambda step: f"{step},{step},{50 * step - 1}.0,{100 * step},{START + 100 * step},3",
    ),
    "W&B's chart": table(
        '"Relative Time (Process)","a-1 - _step","a-1 - _step__MIN","a-1 - loss","a-1 - loss__MIN","a-1 - loss__MAX"',
        lambda step: f'"{2 * step}","{step}","{step}","3","2","4"',
    ),
    "W&B's history": json_lines(
        {"_step": step, "_runtime": 2 * step, "loss": 3, "val_loss": None, "eval/f1": float("nan")} for step in STEPS
    ),
    "a JSON list": json.dumps([{"step": step, "loss": 3, "dt_ms": 2000} for step in STEPS], indent=1),
    "W&B's dates in milliseconds": json_lines(
        {"_step": step, "_runtime": 2 * step, "_timestamp": 1000 * (START + 2 * step), "loss": 3} for step in STEPS
    ),
    "MLflow's": table(
        "key,value,step,timestamp",
        lambda step: "\r\n".join(f"{metric},{step},{1000 * (START + 2 * step)}" for metric in ("lr,0.1", "loss,3")),
    ),
    "nested JSON": json_lines({"step": step, "train": {"loss": 3}, "perf": {"step_time_s": 2}} for step in STEPS),
    "the newest row first": table("step,loss,elapsed_s", lambda step: f"{step},3,{2 * step}", reversed(STEPS)),
    "a clock for each epoch": table(
        "epoch,step,loss,elapsed_s", lambda step: f"{step // 10},{step},3,{2 * (step % 10 + 1)}"
    ),
    "a time of day beside a step's time": table(
        "time,step,loss,step_time_s", lambda step: f"9:{step:02} am,{step},3,2"
    ),
    "a counter beside W&B's": json_lines(
        {"_step": step, "train_step": 10 * step, "_runtime": 20 * step, "loss": 3} for step in STEPS
    ),
    "numbered micro-batches": table(
        "step,micro_step,loss,batch_time_s", lambda row: f"{row // 4},{row % 4},3,0.5", range(4, 124)
    ),
    "micro-batches with a clock": table(
        "step,loss,batch_time_s,elapsed_s", lambda row: f"{row // 4},3,0.5,{row / 2}", range(4, 124)
    ),
    "a row for each rank": table("step,rank,loss,step_time_s", lambda row: f"{row // 4},{row % 4},3,2", range(4, 124)),
    "JSON after settings": [
        *json_lines([{"lr": 0.1}]),
        *json_lines({"step": step, "loss": 3, "time": f"{date(2 * step).isoformat()}Z"} for step in STEPS),
        '{"step": 31, "lo',
    ],
}


@pytest.mark.parametrize("name", TABLES)
def test_each_table_gives_its_step_time(name, monkeypatch):
    monkeypatch.setattr(scalars, "SAMPLE_ROWS", 20)
    assert_gives(written(TABLES[name]), step_s=2, loss=3, restarts=0)


def test_tensorboards_download_of_one_scalar():
    assert_gives(written(table("Wall time,Step,Value", lambda step: f"{START + 2 * step}.5,{step},3")), step_s=2)


@pytest.mark.parametrize("every", [1, 5])
def test_an_evaluation_in_a_row_of_its_own_is_no_step_time(every):
    rows = []
    for step in STEPS:
        clock = 2 * step + 30 * ((step - 1) // every)
        rows.append({"train/global_step": step, "_runtime": clock, "train/loss": 3})
        if step % every == 0:
            rows.append({"train/global_step": step, "_runtime": clock + 30, "eval/loss": 4})
    assert_gives(written(json_lines(rows)), step_s=2, loss=3, goodput_fraction=2 / (2 + 30 / every))


@pytest.mark.parametrize("is_before", [True, False])
def test_an_evaluation_in_a_steps_row_is_no_step_time(is_before):
    def row(step):
        evaluations = (step if is_before else step - 1) // 5
        return f"{step},3,{4 if step % 5 == 0 else ''},{2 * step + 30 * evaluations}"

    assert_gives(written(table("step,loss,val_loss,elapsed_s", row)), step_s=2)


@pytest.mark.parametrize(
    "evaluation",
    [{"split": "val", "loss": 4}, {"valLoss": 4}, {"dev_loss": 4}, {"val": {"loss": 4}}],
    ids=["a label", "camel case", "dev", "nested"],
)
def test_an_evaluation_is_known_by_its_other_names(evaluation):
    rows = []
    for step in STEPS:
        clock = 2 * step + 30 * ((step - 1) // 5)
        rows.append({"step": step, "elapsed_s": clock, "split": "train", "loss": 3})
        if step % 5 == 0:
            rows.append({"step": step, "elapsed_s": clock + 30, **evaluation})
    assert_gives(written(json_lines(rows)), step_s=2, loss=3, stalls=0)


@pytest.mark.parametrize(("step_s", "tick_s"), [(0.02, 1), (2, 60)], ids=["seconds", "minutes"])
def test_a_clock_coarser_than_the_steps_gives_their_time_and_no_stalls(step_s, tick_s):
    log = table("step,loss,date", lambda step: f"{step},3,{date(step * step_s // tick_s * tick_s)}", range(1, 3001))
    assert_gives(written(log), step_s=step_s, stalls=0)


def test_a_resumed_wandb_run_is_down_while_its_runtime_stands():
    rows = (
        {"_step": step, "_runtime": 2 * step + 60 * (step > 15), "_timestamp": START + 2 * step + 900 * (step > 15)}
        for step in STEPS
    )
    assert_gives(written(json_lines(rows)), step_s=2, restarts=1, goodput_fraction=None)


def test_a_resumed_job_writes_its_header_again():
    log = table("step,elapsed_s", lambda step: f"{step},{2 * step}")
    log += table("step,elapsed_s", lambda step: f"{step},{2 * (step - 20)}", range(21, 41))
    assert_gives(written(log), step_s=2, restarts=1, redone_steps=10)


GOOD = TABLES["seconds since 1970"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (table("epoch,step,train_loss", lambda step: f"0,{step},3"), "steps but no times.*`step_time_s`"),
        (table("step,time", lambda step: f"{step},{2 * step}"), "`time` has no unit.*`time_s` or `time_ms`"),
        (table("step,timestamp", lambda step: f"{step},{2 * step}"), "`timestamp` has no unit.*`elapsed_s`"),
        (table("step,timestamp", lambda step: f"{step},{START + step // 10 * 128}.0"), "rounded to float32"),
        (table("step,elapsed_s", lambda step: f"{step},{2 * step} s"), "no plain numbers"),
        ('[{"step": 1}, ' + "[" * 10**5, "nested"),
        (json_lines({"step": step, "dt": 150} for step in STEPS), "`dt` has no unit"),
        (table("step,time_s", lambda step: f"{10 * step},2"), "one step's time or that since the row before"),
        (table("step,loss,val_loss,elapsed_s", lambda step: f"{step},3,{step},{9 * step}"), "includes an evaluation"),
        (table('"Step","a - loss","a - loss__MIN","b - loss"', lambda step: f"{step},3,3,3"), "several runs"),
        (json_lines({"_step": step, "_runtime": step, ("loss", "lr")[step % 2]: 3} for step in STEPS), "the calls of"),
        (table("step,time_s,time_s", lambda step: f"{step},2,3"), "two columns called `time_s`"),
        ([*GOOD, '31,3,"1,024"\n'], "line 32: `timestamp` is '1,024'"),
        ([*GOOD, "1.000,3,1800000099\n"], "line 32: `step` is '1.000'"),
        ([*GOOD, "31,3,1,024\n"], "line 32 has not the 3 cells"),
        ([*GOOD[:5], "5,3\n", *GOOD[6:]], "line 6 has not the 3 cells"),
        ([*GOOD[:5], '5,"3\n', *GOOD[6:]], "not CSV"),
        (table("step,date", lambda step: f"{step},01/02/2026 10:00:{step:02}"), "line 2.*not a date"),
        ([*TABLES["W&B's history"], '{"_step": }\n'], "line 31 is not a JSON object"),
        (table("step,loss,batch_time_s", lambda row: f"{row // 3},3,0.5"), "may be a micro-batch's or each rank's"),
        (table("run,step,loss,step_time_s", lambda row: f"r{row // 16},{row % 16},3,2"), "several runs"),
        (table("step,loss,step_time_s", lambda row: f"{7 * row % 31},3,2"), "not in the order"),
        (table("step,loss,elapsed_s", lambda step: f"{step},3,{2 * (step % 5 + 1)}"), "may be one step's time"),
        (table("step,loss,date", lambda step: f"{step},3,{date(step // 20 * 60)}"), "whole minutes"),
        (
            json_lines({"_step": step, "_runtime": step, "train_step": step, "updates": 2 * step} for step in STEPS),
            "both `train_step` and `updates`",
        ),
    ],
    ids=range(25),
)
def test_a_table_in_doubt_gives_no_figure_and_says_why(content, words):
    with pytest.raises(InputError, match=words):
        read(written(content))


def test_a_clock_that_resets_gives_no_goodput_and_says_why():
    found = read(written(TABLES["a clock for each epoch"]))
    assert "goodput_fraction" not in found and "resets at each epoch" in found["warnings"]
