from __future__ import annotations

import json

from evenbench.cli.output import Json, print_json, print_table


def list_installed(as_json: Json = False) -> None:
    """List the workloads with their settings, and the contenders."""
    from pydantic_core import to_jsonable_python

    from evenbench.envs.catalog import definitions
    from evenbench.records import FORMAT
    from evenbench.workloads import workloads

    settings = {
        name: {
            key: workload.defaults.get(
                key, None if field.is_required() else field.get_default(call_default_factory=True)
            )
            for key, field in workload.settings.model_fields.items()
        }
        for name, workload in workloads().items()
    }
    settings = to_jsonable_python(settings, fallback=str)
    if as_json:
        fields = {"name", "summary", "devices", "options"}
        described = [
            {"name": workload.name, "summary": workload.summary, "params": settings[workload.name]}
            for workload in workloads().values()
        ]
        contenders = [definition.model_dump(mode="json", include=fields) for definition in definitions().values()]
        print_json({"format": FORMAT, "workloads": described, "contenders": contenders})
        return
    rows = [(name, f"{workload.summary}\n{_with_defaults(settings[name])}") for name, workload in workloads().items()]
    print_table(("workload", "what it is, and its settings"), rows)
    print()
    print_table(
        ("contender", "what it is", "devices", "options"),
        [
            (name, definition.summary, " ".join(definition.devices), _with_defaults(definition.options))
            for name, definition in definitions().items()
        ],
    )


def _with_defaults(defaults: dict[str, object]) -> str:
    return " ".join(
        key if default is None or isinstance(default, list) else f"{key}={json.dumps(default, default=str)}"
        for key, default in defaults.items()
    )
