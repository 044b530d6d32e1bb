"""Fits or runs a model of KerasHub, on the backend that KERAS_BACKEND names."""

from __future__ import annotations

import os

from evenbench.runners.foundation_job import FoundationJob
from evenbench.runners.keras.conditions import set_conditions


def main() -> None:
    job = FoundationJob()
    set_conditions(os.environ["KERAS_BACKEND"], job)  # Keras reads its device, and may start threads, on import.
    from evenbench.runners.keras.foundation_loop import run
    from evenbench.runners.keras.hub_models import TASKS

    run(job, TASKS)


if __name__ == "__main__":
    main()
