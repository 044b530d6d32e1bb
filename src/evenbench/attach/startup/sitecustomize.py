"""Python runs this at its start. It attaches evenbench, and then runs the `sitecustomize` that it hides."""

import os
import sys


def _attach() -> None:
    if sys.version_info[:2] >= (3, 8) and os.path.exists(os.environ.get("EVENBENCH_JOB", "")):
        from evenbench import attach

        attach.install()


def _run_the_environments_own() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


try:
    _attach()
finally:
    _run_the_environments_own()
