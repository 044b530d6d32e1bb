"""Projects goodput from a job with one planned kill, and holds that against a job that is killed at random."""

from common import options, run

from evenbench.shapes.restartable.goodput import GoodputModel
from evenbench.shapes.restartable.metrics import timelines_of


def timelines(**settings):
    workload = {"name": "llm-pretrain", "checkpoint_every": chosen.interval, "max_restarts": 100, **settings}
    finished = run({"workloads": [workload], "contenders": ["torch-ddp"]}, rounds=1)
    assert finished.ok, finished.results
    return timelines_of(finished.analysis.rankings[0].rows[0].full)


if __name__ == "__main__":
    chosen = options(__doc__, interval=200, steps=3000, mtbf=5.0)
    recovery = GoodputModel.fit(timelines(steps=3 * chosen.interval, faults=[{"kill": 2 * chosen.interval + 9}]))
    (measured,) = timelines(steps=chosen.steps, fail_every=chosen.mtbf)
    failures = len(measured.restored)
    met_s = measured.seconds("steps", "redone", "checkpoint") / failures
    print(f"measured: {measured.goodput:.1%} over {failures} failures, one every {met_s:.1f} s of training")
    print(
        f"projected: {recovery.goodput(met_s):.1%} at that rate; {recovery.goodput(chosen.mtbf):.1%} at the one asked"
    )
