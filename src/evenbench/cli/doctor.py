from __future__ import annotations

from dataclasses import asdict

import typer

from evenbench.cli.output import Json, print_json, print_table


def doctor(as_json: Json = False) -> None:
    """Check this machine, and say how to mend what is amiss."""
    from evenbench.api.doctor import examine

    findings = examine()
    if as_json:
        print_json({"format": 1, "findings": [asdict(finding) for finding in findings]})
    else:
        rows = ((one.topic, one.status, f"{one.fact}\n{one.advice or ''}".strip()) for one in findings)
        print_table(("", "", ""), rows)
    raise typer.Exit(int(any(finding.status == "error" for finding in findings)))
