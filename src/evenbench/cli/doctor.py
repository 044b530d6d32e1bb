from __future__ import annotations

from dataclasses import asdict

import typer

from evenbench.cli.output import Json, print_json, print_table


def doctor(as_json: Json = False) -> None:
    """Check this machine, and say how to mend what is amiss."""
    from evenbench.api.doctor import examine
    from evenbench.records import FORMAT

    findings = examine()
    if as_json:
        print_json({"format": FORMAT, "findings": [asdict(finding) for finding in findings]})
    else:
        rows = [
            (finding.topic, finding.status, f"{finding.fact}\n{finding.advice or ''}".strip()) for finding in findings
        ]
        print_table(("", "", ""), rows)
    raise typer.Exit(int(any(finding.status == "error" for finding in findings)))
