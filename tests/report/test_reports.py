"""Costs, verdicts across runs and the formats, on runs with known figures."""

import csv
import io
import json
import math
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from scipy import stats
from support import by_name, run_study, script
from synthetic import write_run

from evenbench.analysis.stats import welch
from evenbench.api.reading import read_runs
from evenbench.errors import InputError
from evenbench.records.results import Speedup
from evenbench.report import sentences
from evenbench.shapes import report_of

PAIR = {"slow": 0.02, "quick": 0.01}
NASTY = ["=HYPERLINK(1)", "<img src=x onerror=alert(1)>", "a|b *c* [d](http://e) `f` $g$ @h"]


def read(*runs, **options):
    return read_runs(list(map(Path, runs)), **options)[0]


def view_of(run):
    return report_of(read(run)).views[0]


def values(row):
    return {name: metric.value for name, metric in row.metrics.items()}


def test_dollars_follow_from_times_and_a_missed_target_has_none():
    analysis = read(write_run("run", PAIR, noise=0, accuracy={"slow": 0.95, "quick": 0.85}, price="hetzner/ccx33"))
    slow, quick = analysis.results.results
    per_second = 0.2612 / 3600
    assert values(slow)["cost_usd"] == pytest.approx(63 * per_second)
    assert values(slow)["cost_per_million_samples_usd"] == pytest.approx(200 * per_second)
    assert values(slow)["cost_to_quality_usd"] == pytest.approx(10 * per_second)
    assert values(slow)["billed_cost_usd"] == analysis.sites[0].billed_usd == pytest.approx(0.2612)
    assert (slow.reached_target, quick.reached_target) == (True, False)
    assert "cost_to_quality_usd" not in quick.metrics


def test_the_terminal_shows_the_price_its_source_and_never(cli):
    printed = cli("report", write_run("run", PAIR, accuracy=0.8), "--price", "aws/g5.xlarge").stdout
    assert all(words in printed for words in ("$1.006 an hour", "2026-", "never", "holds for the instance measured"))


def test_without_a_price_there_is_no_cost_and_no_ranking_by_it():
    assert not [name for name in read(write_run("run", PAIR)).results.results[0].metrics if "usd" in name]
    with pytest.raises(InputError, match="needs a price for local"):
        read("run", rank_by="cost")


def test_each_site_keeps_its_price_and_the_fastest_need_not_be_the_cheapest():
    runs = write_run("cpu", {"net": 0.04}, price=0.1), write_run("gpu", {"net": 0.01}, price=2)
    by_time, by_cost = (read(*runs, rank_by=rank_by).results for rank_by in ("time", "cost"))
    assert by_time.comparisons[0].best == {"fastest": "net on gpu", "cheapest": "net on cpu"}
    assert [(row.site, row.verdict) for row in by_time.results] == [("cpu", "baseline"), ("gpu", "faster")]
    dear = by_cost.results[1]
    assert (dear.verdict, dear.primary_metric, dear.speedup.paired) == ("slower", "cost_per_step_usd", False)
    assert dear.speedup.value == pytest.approx(0.2, rel=0.02)

    runs += (write_run("free", {"net": 0.02}),)
    assert [site.price.usd_per_hour for site in read(*runs, prices=["5"]).sites] == [0.1, 2, 5]
    assert [site.price.usd_per_hour for site in read(*runs, prices=["gpu=3", "5"]).sites] == [0.1, 3, 5]
    assert read("gpu", prices=["5"]).sites[0].price.usd_per_hour == 5


def test_rows_of_one_run_stay_paired_and_others_are_unpaired_and_said_to_be():
    results = read(write_run("a", PAIR), write_run("b", PAIR, seed=1)).results
    assert [row.speedup.paired for row in results.results] == [True, True, False, False]
    assert [row.verdict for row in results.results] == ["baseline", "faster", "unknown", "faster"]
    assert [row.check.by for row in results.results[2:]] == ["quality"] * 2
    assert "unpaired" in results.comparisons[0].warnings[-1]


def test_the_unpaired_interval_is_wider_than_welchs():
    old, new = [1.0, 1.01, 0.99, 1.02], [1.2, 1.25, 1.18]
    plain = stats.ttest_ind(*([math.log(v) for v in run] for run in (new, old)), equal_var=False).confidence_interval()
    _, low, high = welch.ratio(old, new, 0.95)
    assert 1 < low < math.exp(plain.low) < math.exp(plain.high) < high


def test_another_runs_row_of_lower_quality_is_not_ranked():
    row = read(write_run("a", {"net": 0.02}), write_run("b", {"net": 0.01}, accuracy=0.91)).results.results[1]
    assert (row.check.status, row.verdict, row.speedup) == ("different", None, None)


@pytest.mark.parametrize(
    ("other", "what"),
    [({"data": "other"}, "data"), ({"workloads": [{"name": "mnist-mlp", "target": 0.9, "lr": 0.1}]}, "lr")],
)
def test_rows_whose_data_or_settings_differ_are_never_ranked_together(other, what):
    results = read(write_run("a", PAIR), write_run("b", PAIR, **other)).results
    assert len({row.comparison for row in results.results}) == 2
    assert all(row.speedup.paired and row.baseline.site == row.site for row in results.results)
    assert f"differs in: {what}." in results.comparisons[1].warnings[-1]


def test_different_commands_of_two_runs_are_never_ranked_together():
    for name, command in (("a", "true"), ("b", "sleep 0"), ("c", "true")):
        run_study({"name": "same-name", "command": command}, out=name)
    assert [[result.site for result in ranking.results] for ranking in read("a", "b", "c").rankings] == [
        ["a", "c"],
        ["b"],
    ]


def test_the_headline_claims_only_what_the_data_shows():
    clear = {"accuracy": {"slow": 0.99, "quick": 0.95}, "peak": {"slow": 9e8, "quick": 5e8}, "price": 1}
    headline = sentences.headline(view_of(write_run("clear", PAIR, quality_margin=0.05, **clear)), "time")
    assert headline.startswith("quick is the fastest, cheapest and leanest; slow is the most accurate")
    close = {"accuracy": {"a": 0.955, "b": 0.95}, "peak": {"a": 5.2e8, "b": 5e8}, "price": 1, "noise": 0.2}
    view = view_of(write_run("close", {"a": 0.01, "b": 0.0105}, **close))
    assert view.ranking.summary.best == {}
    assert sentences.headline(view, "time").startswith("The data can't tell which is the fastest")


@pytest.mark.parametrize(
    ("low", "high", "shown"),
    [(4.5e-6, 6.7e5, "2.00× (too few rounds)"), (0.5, 8, "2.00× (0.50–8.00)"), (None, None, "2.00×")],
)
def test_an_interval_that_says_nothing_is_put_in_words(low, high, shown):
    assert sentences.format_speedup(Speedup(value=2, low=low, high=high)) == shown


def test_csv_holds_the_figures_and_no_formula(cli):
    write_run("run", dict.fromkeys(NASTY, 0.01), price=1)
    rows = list(csv.DictReader(io.StringIO(cli("report", "run", "--format", "csv").stdout)))
    assert [row["contender"] for row in rows] == ["'=HYPERLINK(1)", *NASTY[1:]]
    assert rows[1]["baseline"] == "'=HYPERLINK(1)"
    assert float(rows[1]["step_s_low"]) < float(rows[1]["step_s"]) < float(rows[1]["step_s_high"])
    assert (rows[1]["param_batch_size"], rows[1]["price_usd_per_hour"]) == ("100", "1.0")


def test_the_raw_samples_give_the_summary_back(cli):
    document = cli.json("report", write_run("run", PAIR, noise=0.1), "--samples")
    turns = [one for one in document["samples"] if (one["contender"], one["part"]) == ("quick", "turn")]
    rounds = [sum(one["value"] for one in turns if one["round"] == number) / 10 for number in range(5)]
    assert stats.gmean(rounds) == pytest.approx(by_name(document["results"])["quick"]["metrics"]["step_s"]["value"])
    cli("report", "run", "--samples", "-o", "samples.csv")
    assert len(list(csv.DictReader(Path("samples.csv").read_text().splitlines()))) == len(document["samples"])


def test_markdown_has_its_parts_and_charts_and_keeps_names_as_text(cli):
    write_run("run", dict(zip(NASTY, (0.01, 0.02, 0.03), strict=True)), price=1)
    cli("report", "run", "-o", "out/my post.md")
    text = Path("out/my post.md").read_text()
    page = ElementTree.fromstring(f"<body>{MarkdownIt('commonmark').enable('table').render(text)}</body>")
    assert [one.text for one in page.iter("h2")] == [
        *("Set-up", "Method", "Results", "Recommendations", "Caveats", "Repeat it")
    ]
    assert set(NASTY) <= {(cell.text or "").replace("\u200b", "") for cell in page.iter("td")}
    assert not list(page.iter("a"))
    images = [Path("out", image.get("src").replace("%20", " ")) for image in page.iter("img")]
    assert len(images) == 7
    assert all(ElementTree.parse(image).getroot().tag.endswith("svg") for image in images)
    assert "evenbench reproduce run" in text


@pytest.mark.parametrize("content", ['{"id": "half a fi', "", '{"id": 3}', "\0\0\0"])
def test_a_damaged_trial_is_named_and_the_rest_is_reported(cli, content):
    damaged = sorted(Path(write_run("run", PAIR), "trials").iterdir())[-1]
    damaged.write_text(content)
    document = cli.json("report", "run")
    assert damaged.name in document["warnings"][0]
    assert [(row["rounds"], row["verdict"]) for row in document["results"]] == [(4, "baseline"), (4, "faster")]


@pytest.mark.parametrize(("edit", "message"), [('"format": 99', "has format 99"), ("oops", "is damaged")])
@pytest.mark.slow
def test_an_unreadable_run_is_named_and_what_is_readable_is_reported(cli, edit, message):
    run_study({"name": "kept", "command": "true"}, out="bad")
    Path("bad/run.json").write_text(Path("bad/run.json").read_text().replace('"format": 1', edit))
    write_run("good", PAIR)
    for form in ("terminal", "html", "md", "csv", "json"):
        done = cli("report", "bad", "good", "--format", form, status=2)
        assert f"bad/run.json {message}" in done.stdout + done.stderr
        assert all(name in done.stdout for name in ("kept", "quick"))


def test_a_run_cannot_pull_another_file_into_its_report(cli):
    Path("private.txt").write_text("not for the report")
    run_study({"name": "a", "command": "echo said; false"}, {"name": "b", "command": "false"}, out="run")
    first, second = sorted(Path("run/trials").iterdir())
    first.write_text(json.dumps(json.loads(first.read_text()) | {"log": "../private.txt"}))
    log = Path("run", json.loads(second.read_text())["log"])
    log.unlink()
    log.symlink_to(Path("private.txt").absolute())
    assert "not for the report" not in cli("report", "run", "--format", "html").stdout


def test_a_zipped_run_reads_like_its_folder(cli):
    shutil.make_archive("sent", "zip", ".", write_run("run", PAIR))
    folder, zipped = (cli.json("report", path)["results"] for path in ("run", "sent.zip"))
    assert [row["metrics"] for row in zipped] == [row["metrics"] for row in folder]
    Path("sent.zip").write_bytes(Path("sent.zip").read_bytes()[:500])
    assert "sent.zip is neither" in cli("report", "sent.zip", status=2).stderr


def test_a_winner_that_misses_the_target_is_not_recommended_without_saying_so():
    view = view_of(write_run("run", PAIR, accuracy={"slow": 0.95, "quick": 0.85}, price=1, quality_margin=0.2))
    said = [
        sentences.headline(view, "time"),
        sentences.answer(view, "time"),
        *sentences.recommendations(view)[:2],
    ]
    assert all("quick never reached the target" in text for text in said)


def test_steps_of_different_batch_sizes_name_no_winner():
    big = script("big", batch=512, sleep=0.002, steps=20) | {"check": "none"}
    summary = run_study(script("small", steps=20), big, rounds=3, turns="off").analysis.results.comparisons[0]
    assert (summary.fastest, summary.lead) == (None, None)
    assert "Batch sizes differ" in summary.warnings[-1]


def test_one_name_that_means_two_things_is_pointed_out():
    results = read(write_run("a", {"net": 0.02}), write_run("b", {"net": 0.01}, precision="bf16")).results
    assert [row.check.status for row in results.results] == ["same", "same"]
    assert "in more than its site: precision" in results.comparisons[0].warnings[0]


def test_the_set_up_tells_contenders_of_one_runner_apart(cli):
    contenders = [
        {"name": "slow", "use": "jax"},
        {"name": "quick", "use": "jax", "options": {"fuse_steps": False}, "params": {"lr": 0.5}},
    ]
    cli("report", write_run("run", PAIR, contenders=contenders), "-o", "post.md")
    slow, quick = (
        line.replace("\\", "") for line in Path("post.md").read_text().splitlines() if "built-in jax" in line
    )
    assert "with" not in slow
    assert "with fuse_steps=false, lr=0.5 |" in quick
