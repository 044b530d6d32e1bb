"""Dollars, from a row's times and its site's price."""

from __future__ import annotations

from evenbench.records.prices import Price
from evenbench.records.results import Metric, Result

#: Each cost with the metric that it comes from: seconds, or a rate of which it prices a million.
OF_SECONDS = {"cost_usd": "wall_s", "cost_to_quality_usd": "time_to_quality_s", "cost_per_step_usd": "step_s"}
OF_RATES = {"cost_per_million_samples_usd": "samples_per_s", "cost_per_million_tokens_usd": "tokens_per_s"}
OF_RATES["cost_per_million_output_tokens_usd"] = "output_tokens_per_s"


def add_costs(row: Result, price: Price) -> None:
    metrics = row.metrics
    for name, origin in OF_SECONDS.items():
        if origin in metrics:
            metrics[name] = _scaled(metrics[origin], price.usd(1))
    for name, origin in OF_RATES.items():
        if origin in metrics and metrics[origin].value > 0:
            metrics[name] = _scaled(_inverse(metrics[origin]), price.usd(1e6))
    if "step_s" in metrics and "cost_per_million_tokens_usd" in metrics:
        goodput = metrics["goodput_fraction"].value if "lost_redone_s" in metrics else 1  # A log's mean has its stalls.
        metrics["cost_per_billion_tokens_usd"] = _scaled(metrics["cost_per_million_tokens_usd"], 1000 / goodput)
    if wall := metrics.get("wall_s"):
        setup_s = (row.setup.install_s or 0) + row.setup.data_s if row.setup else 0
        billed = price.billed_usd(setup_s + wall.value)
        metrics["billed_cost_usd"] = Metric(value=billed, source=metrics["cost_usd"].source)


def cost_metric(row: Result) -> str:
    """The cost of what the row's rounds timed, or of a server's output."""
    of_time = (name for name, origin in (OF_SECONDS | OF_RATES).items() if origin == row.primary_metric)
    return next(of_time, "cost_per_million_output_tokens_usd")


def _scaled(metric: Metric, factor: float) -> Metric:
    figures = {key: value * factor for key in ("value", "low", "high", "sd") if (value := getattr(metric, key))}
    return metric.model_copy(update=figures | {"source": "derived" if metric.source == "measured" else metric.source})


def _inverse(rate: Metric) -> Metric:
    bounds = {"low": 1 / rate.high, "high": 1 / rate.low} if rate.high and rate.low and rate.low > 0 else {}
    spread = rate.sd and rate.sd / rate.value**2
    return Metric(value=1 / rate.value, n=rate.n, sd=spread, source=rate.source, **bounds)
