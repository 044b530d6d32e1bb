"""The charts that show whether two trainings stayed together: their distance beside its limit, and their losses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.checks import Distance
from evenbench.report import charts
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Point, Series, colour
from evenbench.shapes.steps.final_figures import loss_curve

#: A log axis has no zero, so identical updates are drawn here, below float32's rounding.
FLOOR = 1e-9
#: Losses that span more than this factor get a log axis.
WIDE_SPAN = 20


def distance_charts(ranking: Ranking) -> Iterator[Chart]:
    """Draw each checked contender apart, since each has a limit of its own."""
    for style, row in list(enumerate(ranking.rows))[: charts.MOST_ROWS]:
        evidence = row.evidence
        if evidence is None:
            continue
        if evidence.distances:
            caption = "The relative error of the weights' updates since the point before, in the full trial."
            yield _distance_chart(row, style, evidence.distances, "distance from the baseline", caption)
        if evidence.spot_distances:
            caption = "The same in a check trial, which starts both from equal weights every few steps."
            yield _distance_chart(row, style, evidence.spot_distances, "spot checks", caption)


def loss_chart(ranking: Ranking) -> Chart | None:
    """Draw those that do different work too, since their curves show where it went wrong."""
    series = []
    for style, row in enumerate(ranking.rows):
        if points := [(float(step), loss) for trial in row.full[:1] for step, loss in loss_curve(trial)]:
            series.append(Series(row.label if row.is_ranked else f"{row.label} (not ranked)", style, points))
    if not series:
        return None
    series = series[:MOST_SERIES]
    steps, losses = charts.coordinates(series)
    is_wide = max(losses) > WIDE_SPAN * min(losses)
    plane = Plane(_step_axis(steps), Axis("training loss", losses, "{:.4g}".format, log=is_wide, from_zero=False))
    plane.draw(series)
    caption = "One full trial each. A point is the mean since the one before. Equal curves hide each other."
    return Chart("loss", "Training loss", caption, plane.svg("Training loss"))


def _distance_chart(row: ResultRow, style: int, distances: Sequence[Distance], what: str, caption: str) -> Chart:
    errors: list[Point] = [(each.step, max(each.error, FLOOR)) for each in distances]
    limits: list[Point] = [(each.step, max(each.limit, FLOOR)) for each in distances]
    check = row.result.check
    diverged_at = check.step if check.status == "different" else None
    steps = [step for step, _ in errors]
    heights = [height for _, height in errors + limits]
    x_axis = _step_axis([*steps, diverged_at or steps[0]])
    plane = Plane(x_axis, Axis("relative error", [min(heights) / 2, 3 * max(heights)], _power, log=True))
    line = [(plane.x(step), plane.y(limit)) for step, limit in limits]
    plane.line("guide dashed", (plane.left, line[0][1]), *line, (plane.right, line[-1][1]))
    plane.text(plane.right, line[-1][1] - 5, "limit", "tick end")
    if diverged_at:
        x = plane.x(diverged_at)
        plane.line(f"line thin dashed {colour(style)}", (x, plane.top), (x, plane.bottom))
        label = f"diverges at step {diverged_at:,}"
        if x > (plane.left + plane.right) / 2:
            plane.text(x, plane.top - 5, label, "end")
        else:  # Above the plot it would run into the axis's title.
            plane.text(x + 6, plane.top + 11, label, "start")
    plane.draw([Series(row.label, style, errors)])
    if any(each.error < FLOOR for each in distances):
        caption += f" Identical updates are drawn at {_power(FLOOR)}."
    title = f"{row.label}: {what}"
    return Chart(what.replace(" ", "-"), title, caption, plane.svg(title))


def _step_axis(steps: list[float]) -> Axis:
    return Axis("step", [1, 2, *steps], lambda step: f"{step:,.0f}" if step % 1 == 0 else "", log=True)


def _power(value: float) -> str:
    return f"{value:g}" if value >= 0.01 else f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-")
