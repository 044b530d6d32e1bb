"""The check that a job's failures did not change its result."""

from __future__ import annotations

import math

from evenbench.check.distances import TOLERANCE
from evenbench.records.checks import Check
from evenbench.records.timelines import Timeline


def check_recovery(disturbed: list[Timeline], undisturbed: Timeline) -> Check:
    """Compare the final weights with an undisturbed run's.

    With over two ranks or on GPUs, sums come in another order after a restart, so equal bits can't be asked for.
    """
    if all(timeline.weights == undisturbed.weights for timeline in disturbed):
        return Check(status="same", by="updates", error=0.0, covered="the undisturbed run's weights, bit for bit")
    error = max(_relative_distance(timeline.moves, undisturbed.moves) for timeline in disturbed)
    check = Check(status="same", by="updates", error=error, tolerance=TOLERANCE)
    if error <= TOLERANCE:
        return check.model_copy(update={"covered": f"the undisturbed run's weights, within {error:.1e} on a sample"})
    hint = (
        f"after its restarts its weights are {error:.1e} from an undisturbed run's. Is the optimiser's state or the "
        "place in the data not restored? Or does it not repeat even undisturbed?"
    )
    return check.model_copy(update={"status": "different", "cause": "recovery", "hint": hint})


def _relative_distance(moves: list[float], expected: list[float]) -> float:
    if not expected or len(moves) != len(expected):
        return 1.0
    return math.dist(moves, expected) / (math.hypot(*expected) or 1.0)
