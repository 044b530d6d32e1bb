"""The table of metrics: each one's name, title, unit, format, and which way is better."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from pydantic import Field

from evenbench.records import Record
from evenbench.records.loads import PERCENTILES
from evenbench.records.timelines import LOSSES
from evenbench.util.units import format_bytes, format_rate, format_seconds, format_usd

Better = Literal["lower", "higher"]
#: A `total` needs a finished trial. A `peak` or a `mean` also holds for one that was cut short.
Metered = Literal["total", "peak", "mean"]
#: A `fraction` lies from 0 to 1. A `score` is 1 when perfect, and may be negative. A script may give either in percent.
SCORE_UNITS = ("fraction", "score")


def _format_score(score: float) -> str:
    return f"{score:.2%}" if 0 <= score <= 1 else f"{score:.4g}"


UNIT_FORMATS: dict[str, Callable[[float], str]] = {
    "s": format_seconds,
    "B": format_bytes,
    "B/s": lambda rate: f"{format_bytes(rate)}/s",
    "J": lambda joules: f"{joules:,.0f} J",
    "USD": format_usd,
    "count": "{:,.0f}".format,
    "ratio": "{:.1%}".format,
    "fraction": _format_score,
    "score": _format_score,
}


class MetricSpec(Record):
    """What a metric means. A workload declares its own in `Workload.metrics`."""

    #: Its key in the results.
    name: str
    #: Its column's heading.
    title: str
    #: A key of `UNIT_FORMATS`, a rate such as `tokens/s`, or empty for a plain number.
    unit: str = ""
    #: None if neither is, or if nobody said.
    better: Better | None = None
    #: For Python's `format`, such as `.3g`. By default, the unit's.
    format: str | None = Field(default=None, pattern=r"^,?\.\d[efg%]$")
    #: Its name in a sentence, where the title won't do.
    in_words: str | None = None
    #: Whether the usual table of results has it: `always`, or `if room` on the terminal.
    shown: Literal["always", "if room"] | None = None
    #: Set if a meter reads it during each trial.
    metered: Metered | None = None
    #: For a cost: the time that it prices, or the rate of which it prices a million units.
    priced_from: str | None = None
    #: What its cell says when the contender missed the study's target or limits.
    if_missed: str | None = None

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def is_quality(self) -> bool:
        """True for a score or a loss, and False for a time, a size, a rate or a count."""
        return self.unit in ("", *SCORE_UNITS)

    @property
    def phrase(self) -> str:
        return self.in_words or self.title

    def show(self, value: float) -> str:
        """Format a value for a table, whose heading names a rate's unit."""
        if self.unit == "count" and abs(value) >= 1000:  # A few significant digits would take an exponent.
            return UNIT_FORMATS["count"](value)
        if self.format:
            return format(value, self.format)
        if self.unit in UNIT_FORMATS:
            return UNIT_FORMATS[self.unit](value)
        return format_rate(value) if self.is_rate else f"{value:.4g}"

    def show_with_unit(self, value: float) -> str:
        needs_unit = self.is_rate and self.unit not in UNIT_FORMATS
        return f"{self.show(value)} {self.unit}" if needs_unit else self.show(value)


def _row(name: str, title: str, unit: str, better: Better | None, **more: Any) -> MetricSpec:
    return MetricSpec(name=name, title=title, unit=unit, better=better, **more)


def _cost(name: str, title: str, priced_from: str | None = None, **more: Any) -> MetricSpec:
    return _row(name, title, "USD", "lower", priced_from=priced_from, **more)


#: The waits of one request, with their titles.
LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "first_answer": "first answer", "latency": "latency"}
#: What a server says of itself, with titles and units.
SERVER_GAUGES = {
    f"server_{gauge}_{statistic}_{suffix}": (f"{statistic} {title}", unit)
    for gauge, title, suffix, unit in (
        ("waiting", "waiting", "requests", "count"),
        ("running", "running", "requests", "count"),
        ("cache", "KV cache", "fraction", "ratio"),
    )
    for statistic in ("mean", "peak")
}
LATENCY_STATISTICS = {"mean": "mean"} | {f"p{share}": "median" if share == 50 else f"p{share}" for share in PERCENTILES}

#: Columns come in this order.
TABLE = (
    # Any job.
    _row("step_s", "step", "s", "lower", in_words="step time", shown="always"),
    _row("mean_step_s", "all steps", "s", "lower", in_words="the time of all steps", shown="always"),
    _row("samples_per_s", "samples/s", "samples/s", "higher", in_words="time per sample"),
    _row("tokens_per_s", "tokens/s", "tokens/s", "higher"),
    _row("tflops_per_device", "TFLOPS/device", "TFLOP/s", "higher", shown="always"),
    _row("mfu", "MFU", "ratio", "higher", shown="always"),
    _row("algorithm_bytes_per_s", "algorithm bandwidth", "B/s", "higher"),
    _row("bus_bytes_per_s", "bus bandwidth", "B/s", "higher", shown="always"),
    _row("copy_bytes_per_s", "copy bandwidth", "B/s", "higher", shown="always"),
    _row("link_bytes_per_s", "median link", "B/s", "higher", shown="always"),
    _row("slowest_link_bytes_per_s", "slowest link", "B/s", "higher", shown="always"),
    _row("scaling_efficiency", "scaling", "ratio", "higher"),
    _row("largest_batch_size", "largest batch", "count", "higher", shown="always"),
    _row("startup_s", "start-up", "s", "lower", shown="always"),
    _row("first_step_s", "to first step", "s", "lower"),
    _row("compile_s", "compile", "s", "lower", shown="if room"),
    _row("train_s", "training time", "s", "lower"),
    _row("wall_s", "wall", "s", "lower", in_words="wall time", shown="if room"),
    _row("outside_steps_s", "outside steps", "s", "lower", in_words="the time outside steps"),
    # What the meters read.
    _row("cpu_s", "CPU", "s", "lower", metered="total", shown="if room"),
    _row("peak_memory_bytes", "peak memory", "B", "lower", metered="peak", shown="always"),
    _row("peak_gpu_memory_bytes", "GPU memory", "B", "lower", metered="peak", shown="always"),
    _row("energy_j", "energy", "J", "lower", metered="total", shown="if room"),
    _row("gpu_utilization", "GPU utilisation", "fraction", None, metered="mean"),
    # Quality.
    _row("accuracy", "accuracy", "fraction", "higher", shown="always"),
    _row("explained_variance", "variance explained", "score", "higher", shown="always"),
    _row("loss", "loss", "", "lower"),
    _row("train_loss", "train loss", "", "lower"),
    _row("perplexity", "perplexity", "", "lower"),
    _row(
        "time_to_quality_s",
        "to target",
        "s",
        "lower",
        in_words="time to the target",
        shown="if room",
        if_missed="never",
    ),
    # A model's calls.
    _row("first_answer_s", "first answer", "s", "lower"),
    _row("model_bytes", "on disk", "B", "lower"),
    _row("export_s", "export", "s", None),
    _row("agreement", "agreement", "fraction", "higher"),
    _row("accuracy_lost", "accuracy lost", "ratio", None),
    # Serving.
    _row("capacity_requests_per_s", "capacity/s", "requests/s", "higher", in_words="capacity", if_missed="none"),
    _row("output_tokens_per_s", "tokens/s", "tokens/s", "higher", in_words="throughput"),
    _row("texts_per_s", "texts/s", "texts/s", "higher", in_words="throughput"),
    _row("requests_per_s", "requests/s", "requests/s", "higher"),
    _row("good_requests_per_s", "good/s", "requests/s", "higher"),
    _row("requests_ok", "ok", "count", None),
    _row("requests_failed", "failed", "count", "lower"),
    _row("most_concurrent_requests", "most at once", "count", None),
    _row("cached_fraction", "cached", "ratio", None),
    *(
        _row(name, title, unit, None, format=".0%" if unit == "ratio" else ",.4g")
        for name, (title, unit) in SERVER_GAUGES.items()
    ),
    _row("energy_per_output_token_j", "J/token", "J", "lower", format=".3g"),
    _row("generator_cpu_s", "generator's CPU", "s", None),
    _row("generator_lag_p99_s", "generator's lag", "s", None),
    *(
        _row(f"{wait}_{statistic}_s", f"{word} {title}", "s", "lower")
        for wait, title in LATENCIES.items()
        for statistic, word in LATENCY_STATISTICS.items()
    ),
    # Restarts and checkpoints.
    _row("goodput_fraction", "goodput", "ratio", "higher"),
    _row("projected_goodput_fraction", "goodput by the model", "ratio", "higher"),
    _row("restarts", "restarts", "count", "lower", format=",.4g"),
    _row("redone_steps", "steps redone", "count", "lower", format=",.4g"),
    *(_row(f"lost_{phase}_s", "saving" if phase == "checkpoint" else phase, "s", "lower") for phase in LOSSES),
    _row("checkpoints", "checkpoints", "count", None),
    _row("checkpoint_bytes", "size", "B", None),
    _row("checkpoint_stall_s", "stall", "s", "lower"),
    _row("checkpoint_write_s", "write", "s", "lower"),
    _row("checkpoint_write_min_s", "fastest write", "s", "lower"),
    _row("checkpoint_write_max_s", "slowest write", "s", "lower"),
    _row("checkpoint_bytes_per_s", "bandwidth", "B/s", "higher"),
    _row("restore_s", "restore", "s", "lower"),
    # Other programs' logs.
    _row("step_median_s", "median step", "s", "lower"),
    _row("step_sd_s", "step deviation", "s", "lower"),
    _row("clock_step_s", "step by the clock", "s", "lower"),
    _row("evaluation_s", "evaluation", "s", "lower"),
    _row("stalls", "stalls", "count", "lower", format=",.4g"),
    _row("stall_s", "in stalls", "s", "lower"),
    _row("reported_tflops_per_device", "TFLOPS/device", "TFLOP/s", "higher"),
    _row("reported_mfu", "MFU", "ratio", "higher"),
    # Cost.
    _cost("cost_usd", "one full trial", "wall_s", in_words="cost of a run", shown="always"),
    _cost(
        "cost_per_million_samples_usd", "per M samples", "samples_per_s", in_words="cost of a sample", shown="always"
    ),
    _cost("cost_per_million_tokens_usd", "per M tokens", "tokens_per_s", shown="always"),
    _cost("cost_per_million_texts_usd", "per M texts", "texts_per_s", in_words="cost per text", shown="always"),
    _cost("cost_per_billion_tokens_usd", "per B tokens", shown="always"),
    _cost(
        "cost_per_million_output_tokens_usd",
        "per M output tokens",
        "output_tokens_per_s",
        in_words="cost per token",
        shown="always",
    ),
    _cost(
        "cost_to_quality_usd",
        "to target",
        "time_to_quality_s",
        in_words="cost to the target",
        shown="always",
        if_missed="never",
    ),
    _cost("cost_per_step_usd", "per step", "step_s", in_words="cost of a step"),
    _cost("billed_cost_usd", "billed with set-up", shown="always"),
)
METRICS = {spec.name: spec for spec in TABLE}
#: Metrics' names end in their units. The first ending that fits counts.
UNIT_ENDINGS = {"_per_s": "/s", "_s": "s", "accuracy": "fraction"}
#: The field's names for qualities, each with its unit and direction.
QUALITY_WORDS: dict[str, tuple[str, Better]] = {
    **dict.fromkeys(("loss", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer"), ("", "lower")),
    **dict.fromkeys(("accuracy", "acc", "f1", "auc", "bleu", "spearman"), ("score", "higher")),
}
#: They may follow such a name, as in `loss/val`.
SPLIT_WORDS = {"train", "val", "valid", "validation", "eval", "test", "final", "mean", "avg", "epoch", "top1", "top5"}


def spec_of(name: str, declared: Iterable[MetricSpec] = ()) -> MetricSpec:
    """Look a metric up among the declared ones, and then in the table.

    Any other has the unit that its name gives, and a direction only by `QUALITY_WORDS`, as `val_loss` has.
    """
    for spec in declared:
        if spec.name == name:
            return spec
    if name in METRICS:
        return METRICS[name]
    words = [word for word in re.findall("[a-z0-9]+", name.lower()) if word not in SPLIT_WORDS]
    if words and words[-1] in QUALITY_WORDS and "to" not in words:  # Not `steps_to_accuracy`.
        unit, better = QUALITY_WORDS[words[-1]]
        return MetricSpec(name=name, title=name, unit=_unit_in(name) or unit, better=better)
    return MetricSpec(name=name, title=name, unit=_unit_in(name))


def _unit_in(name: str) -> str:
    if "bytes" in name:
        return "B/s" if name.endswith("_per_s") else "B"
    return next((unit for ending, unit in UNIT_ENDINGS.items() if name.endswith(ending)), "")


def metered(kind: Metered) -> list[str]:
    """Return the names of the metrics of one kind that meters read."""
    return [spec.name for spec in METRICS.values() if spec.metered == kind]


def quantity_of(name: str | None) -> str | None:
    """Name what a metric measures. Runs that were ranked on steady steps and on all steps can be compared."""
    return "step_s" if name == "mean_step_s" else name
