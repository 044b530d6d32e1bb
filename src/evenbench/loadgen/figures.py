"""The figures of one load, from its requests."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.loadgen.pace import DOUBTS
from evenbench.loadgen.protocol import BINS_PER_E, LoadSpec, WorkerResult
from evenbench.loadgen.reply import FAILURE_KINDS
from evenbench.records.loads import PERCENTILES, Generator, Load, Sample, Turn

MOST_SAMPLES = 500
Column = NDArray[Any]


@dataclass(frozen=True)
class Piece:
    """What came of a load, or of a part of one, that was sent without a pause."""

    rows: Column
    results: list[WorkerResult]
    start: float
    was_stopped: bool

    @property
    def seconds(self) -> float:
        # From the start, so that an open loop's wait for its first arrival counts like its other waits.
        return float(self.rows["ended"].max(initial=self.start)) - self.start


def summarise(spec: LoadSpec, pieces: list[Piece]) -> Load:
    """Make one load of its pieces, as if each had begun when the one before it ended."""
    rows = _end_to_end(pieces)
    results = [result for piece in pieces for result in piece.results]
    is_ok = rows["failure"] == 0
    ok, failed = int(is_ok.sum()), int((~is_ok).sum())
    seconds = max(sum(piece.seconds for piece in pieces), 1e-9)

    def column(name: str) -> Column:
        return np.asarray(rows[name][is_ok])

    output = column("output_tokens")
    prompt = column("prompt_tokens")
    figures = {"requests_per_s": ok / seconds}
    if spec.prompts.texts:
        figures["texts_per_s"] = ok * spec.prompts.texts / seconds
    else:
        figures["output_tokens_per_s"] = int(output.sum()) / seconds
    if ok and (prompt >= 0).all():
        figures["tokens_per_s"] = (int(output.sum()) + int(prompt.sum())) / seconds
    figures |= _cached_fraction(rows[is_ok])
    for name in ("ttft", "latency", "first_answer"):
        figures |= _percentiles(name, column(name), failed)
    has_doubt = column("tpot_doubt") > 0
    # A few replies that happen to show their pace are no sample of the others.
    if np.isfinite(column("tpot")).sum() > has_doubt.sum():
        figures |= _percentiles("tpot", column("tpot"), failed)
    gaps = _merged([result.gaps for result in results])
    gaps[-math.inf] = sum(result.zero_gaps for result in results)
    if sum(gaps.values()):
        figures |= {f"itl_p{share}_s": _percentile_of_bins(gaps, share) for share in PERCENTILES}

    # A figure that is not known keeps no limit. A single token has no TPOT to know.
    misses = {
        name: (column(name) > limit) | has_doubt if name == "tpot" else ~(column(name) <= limit)
        for name, limit in spec.limits.items()
    }
    if misses:
        figures["good_requests_per_s"] = int((~np.any(list(misses.values()), axis=0)).sum()) / seconds

    least = column("least_prompt_tokens")
    return Load(
        concurrency=spec.concurrency,
        seconds=seconds,
        ok=ok,
        errors=_counted(rows["failure"], FAILURE_KINDS),
        messages={kind: text for result in results for kind, text in result.messages.items()},
        figures=figures,
        misses={name: int(missed.sum()) + failed for name, missed in misses.items()},
        was_stopped=any(piece.was_stopped for piece in pieces),
        most_at_once=_most_at_once(rows),
        output_tokens=int(output.sum()),
        asked_tokens=int(column("asked_tokens").sum()),
        prompt_tokens=int(prompt.sum()) if ok and (prompt >= 0).all() else None,
        estimated=int(column("is_estimate").sum()),
        short_outputs=int(column("is_short").sum()),
        long_outputs=int(column("is_long").sum()),
        without_tpot=_counted(column("tpot_doubt"), DOUBTS),
        short_prompts=int(((prompt > 0) & (prompt < least)).sum()),
        without_first_token=int(np.isnan(column("ttft")).sum()),
        generator=_generator(rows, results, max(len(piece.results) for piece in pieces)),
        by_turn=_by_turn(rows) if spec.turns > 1 else [],
        samples=_samples(rows),
    )


def _cached_fraction(rows: Column) -> dict[str, float]:
    counted = rows[(rows["cached_tokens"] >= 0) & (rows["prompt_tokens"] > 0)]
    if not len(counted):
        return {}
    return {"cached_fraction": int(counted["cached_tokens"].sum()) / int(counted["prompt_tokens"].sum())}


def _by_turn(rows: Column) -> list[Turn]:
    turns = []
    for turn in np.unique(rows["turn"]):
        sent = rows[rows["turn"] == turn]
        ok = sent[sent["failure"] == 0]
        figures = _cached_fraction(ok)
        for name in ("ttft", "latency"):
            figures |= _percentiles(name, ok[name], len(sent) - len(ok))
        if len(ok) and (ok["prompt_tokens"] >= 0).all():
            figures["prompt_tokens"] = float(ok["prompt_tokens"].mean())
        turns.append(Turn(number=int(turn) + 1, ok=len(ok), figures=figures))
    return turns


def _counted(positions: Column, kinds: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(positions, minlength=len(kinds))
    return {kind: int(count) for kind, count in zip(kinds, counts, strict=True) if kind and count}


def _end_to_end(pieces: list[Piece]) -> Column:
    """Join the pieces' rows, on a clock that starts at 0 and stands still between them."""
    rows = np.concatenate([piece.rows for piece in pieces])
    first = 0
    elapsed_s = 0.0
    for piece in pieces:
        for name in ("due", "ended"):
            rows[name][first : first + len(piece.rows)] = piece.rows[name] - piece.start + elapsed_s
        first += len(piece.rows)
        elapsed_s += piece.seconds
    return rows


def _percentiles(name: str, values: Column, failed: int) -> dict[str, float]:
    """Return the percentiles and the mean of one kind of time.

    Failed requests rank as the slowest, so that dropping hard requests moves a percentile up, never down.
    """
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return {}
    ranks = [share / 100 * (len(values) + failed - 1) for share in PERCENTILES]
    found = np.interp(ranks, np.arange(len(values)), values)
    figures = {f"{name}_p{share}_s": float(value) for share, value in zip(PERCENTILES, found, strict=True)}
    total = values.sum(dtype="float64") + failed * float(values[-1])
    return figures | {f"{name}_mean_s": float(total) / (len(values) + failed)}


def _merged(histograms: list[dict[int, int]]) -> dict[float, int]:
    merged: Counter[float] = Counter()
    for histogram in histograms:
        merged.update({float(key): count for key, count in histogram.items()})
    return dict(merged)


def _percentile_of_bins(counts: dict[float, int], percentile: float) -> float:
    bins = sorted(counts)
    totals = np.cumsum([counts[key] for key in bins])
    return math.exp(bins[int(np.searchsorted(totals, percentile / 100 * totals[-1]))] / BINS_PER_E)


def _most_at_once(rows: Column) -> int:
    begun, ended = np.sort(rows["due"] + rows["late"]), np.sort(rows["ended"])
    return int((np.arange(1, len(rows) + 1) - np.searchsorted(ended, begun, side="right")).max(initial=0))


def _generator(rows: Column, results: list[WorkerResult], processes: int) -> Generator:
    lags = _merged([result.lags for result in results])
    late = np.percentile(rows["late"], [50, 99]) if len(rows) else np.zeros(2)
    return Generator(
        processes=processes,
        cpu_s=sum(result.cpu_s for result in results),
        lag_p50_s=max(_percentile_of_bins(lags, 50), float(late[0])),
        lag_p99_s=max(_percentile_of_bins(lags, 99), float(late[1])),
    )


def _samples(rows: Column) -> list[Sample]:
    def known(value: float) -> float | None:
        return None if math.isnan(value) else round(float(value), 6)

    return [
        Sample(
            at_s=round(row["due"], 6),
            ttft_s=known(row["ttft"]),
            tpot_s=known(row["tpot"]),
            latency_s=known(row["latency"]),
            output_tokens=int(row["output_tokens"]),
            failure=FAILURE_KINDS[row["failure"]] or None,
        )
        for row in rows[np.argsort(rows["due"])[:: max(1, math.ceil(len(rows) / MOST_SAMPLES))]]
    ]
