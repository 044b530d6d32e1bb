"""Step time of an attached script, in turns with the same script under `attach: false`, whose loop only counts."""

from unittest import mock

from common import command, options, run

from evenbench.engine.context import ComparisonContext

launch = ComparisonContext.launch


def launch_with_journal(context, contender, trial, switches=None, given=None):
    """Have timing trials note each step as full trials do, since only turns can measure so small a cost."""
    return launch(
        context, contender, trial, {**(switches or {}), "journal": contender.name == "with its journal"}, given
    )


def measure(framework, rounds):
    line = command("programs/five_ms_steps.py", framework, python="python")
    alone = {"name": "alone", "command": f"{line} joined", "attach": False}
    contenders = [alone, *({"name": name, "command": line} for name in ("attached", "with its journal"))]
    study = {"threads": 1, "contenders": [each | {"use": framework, "check": "none"} for each in contenders]}
    with mock.patch.object(ComparisonContext, "launch", launch_with_journal):
        baseline, *rows = run(study, rounds=rounds).results
    print(f"{framework}: {1000 * baseline['metrics']['step_s']['value']:.1f} ms, {rounds} rounds, {baseline['mode']}")
    for row in rows:
        value, high, low = (1 / row["speedup"][key] for key in ("value", "low", "high"))
        print(f"  {row['contender']} ÷ alone: {value:.3f} ({low:.3f}–{high:.3f})")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=10, frameworks=["torch", "jax"])
    for name in chosen.frameworks:
        measure(name, chosen.rounds)
