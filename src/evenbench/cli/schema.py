from __future__ import annotations

from evenbench.cli.output import print_json


def schema() -> None:
    """Print the JSON Schema of a study, for editors."""
    from evenbench.study.json_schema import study_schema

    print_json(study_schema())
