"""Get one contender ready for its trials, or record why it can't be."""

from __future__ import annotations

import time
from pathlib import Path

from evenbench.engine.context import ComparisonContext
from evenbench.engine.preparation import prepare_environment
from evenbench.engine.setup_cost import measure_setup
from evenbench.envs import Environment
from evenbench.errors import EvenbenchError, InputError, UnavailableError
from evenbench.projects.checkouts import checkout_for
from evenbench.records.plan import Contender
from evenbench.shapes.rounds import Rounds
from evenbench.util.files import write_atomically
from evenbench.util.redaction import redactor


def prepare_contender(rounds: Rounds, contender: Contender, data_s: float = 0.0) -> float:
    """Return the seconds that its shape took for it, as for an export. Building its environment is not in them."""
    context = rounds.context
    started = None
    try:
        environment = _environment_of(context, contender)
        started = time.monotonic()
        rounds.prepare(contender, environment)
    except InputError:
        raise
    except EvenbenchError as error:
        if context.index.of(contender, "check", "full"):
            raise  # It has run before, so its trials are worth waiting for the network or the disk.
        _record_failed_setup(context, contender, error)
        return time.monotonic() - started if started else 0.0
    prepare_s = time.monotonic() - started
    context.environments[contender.name] = environment
    setup = measure_setup(context.comparison, contender, environment, Path(context.plan.folder))
    context.run.add_setup(setup.model_copy(update={"data_s": data_s}))
    return prepare_s


def _environment_of(context: ComparisonContext, contender: Contender) -> Environment | None:
    run, progress = context.run, context.progress
    checkout = checkout_for(contender, Path(context.plan.folder), run.path, progress) if contender.source else None
    environment = prepare_environment(contender, context.comparison.family, progress, run, checkout)
    if checkout:
        if not checkout.cwd.is_dir():
            raise EvenbenchError(f"has no folder {checkout.source.workdir} at {checkout.source.described}")
        context.checkouts[contender.name] = checkout
    return environment


def _record_failed_setup(context: ComparisonContext, contender: Contender, error: EvenbenchError) -> None:
    trial = context.new_trial(contender, "setup", 0, context.plan.seed)
    trial.failure = str(error)
    trial.unavailable = isinstance(error, UnavailableError)
    trial.log = f"logs/{trial.id}.log"
    with context.recording([trial]):
        log = "\n".join([str(error), *getattr(error, "__notes__", ())])
        write_atomically(context.run.path / trial.log, redactor.redact(f"{log}\n"))
