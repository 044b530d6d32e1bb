"""Dollars, from a result's times and its site's price."""

from __future__ import annotations

from collections.abc import Container

from evenbench.records.metrics import METRICS, quantity_of
from evenbench.records.prices import Price
from evenbench.records.results import Metric, Result

#: Each time or rate that has a cost, with that cost's name.
COST_OF = {spec.priced_from: spec.name for spec in METRICS.values() if spec.priced_from}


def add_costs(result: Result, price: Price, useful_share: float) -> None:
    """Price each of its times, and a million units of each of its rates."""
    metrics = result.metrics
    priced = [name for name in COST_OF if name in metrics]
    for name in priced:
        if not METRICS[name].is_rate:
            metrics[COST_OF[name]] = _scaled(metrics[name], price.usd(1))
    for name in priced:
        if METRICS[name].is_rate and metrics[name].value > 0:
            metrics[COST_OF[name]] = _scaled(_inverse(metrics[name]), price.usd(1e6))
    if "step_s" in metrics and "cost_per_million_tokens_usd" in metrics:
        metrics["cost_per_billion_tokens_usd"] = _scaled(metrics["cost_per_million_tokens_usd"], 1000 / useful_share)
    if wall := metrics.get("wall_s"):
        setup_s = (result.setup.install_s or 0) + result.setup.data_s if result.setup else 0
        billed = price.billed_usd(setup_s + wall.value)
        metrics["billed_cost_usd"] = Metric(value=billed, source=metrics["cost_usd"].source)


def cost_metric(primary_metric: str, metrics: Container[str]) -> str:
    """Name the cost of what the rounds timed. A capacity or a latency has none, so there the output is priced."""
    output = "texts_per_s" if "texts_per_s" in metrics else "output_tokens_per_s"
    return COST_OF.get(quantity_of(primary_metric) or "", COST_OF[output])


def _scaled(metric: Metric, factor: float) -> Metric:
    figures = {key: value * factor for key in ("value", "low", "high", "sd") if (value := getattr(metric, key))}
    return metric.model_copy(update=figures | {"source": "derived" if metric.source == "measured" else metric.source})


def _inverse(rate: Metric) -> Metric:
    bounds = {"low": 1 / rate.high, "high": 1 / rate.low} if rate.high and rate.low and rate.low > 0 else {}
    spread = rate.sd and rate.sd / rate.value**2
    return Metric(value=1 / rate.value, n=rate.n, sd=spread, source=rate.source, **bounds)
