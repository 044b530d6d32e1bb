from __future__ import annotations

import json

from evenbench.cli.output import Json, print_json, print_table


def list_installed(as_json: Json = False) -> None:
    """List the workloads with their settings, and the contenders."""
    from pydantic_core import to_jsonable_python

    from evenbench.envs.catalog import definitions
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
        described = [{"name": w.name, "summary": w.summary, "params": settings[w.name]} for w in workloads().values()]
        contenders = [definition.model_dump(mode="json", include=fields) for definition in definitions().values()]
        print_json({"format": 1, "workloads": described, "contenders": contenders})
        return

    def show(values: dict[str, object]) -> str:
        return " ".join(
            k if v is None or isinstance(v, list) else f"{k}={json.dumps(v, default=str)}" for k, v in values.items()
        )

    rows = ((name, f"{workload.summary}\n{show(settings[name])}") for name, workload in workloads().items())
    print_table(("workload", "what it is, and its settings"), rows)
    print()
    print_table(
        ("contender", "what it is", "devices", "options"),
        ((name, one.summary, " ".join(one.devices), show(one.options)) for name, one in definitions().items()),
    )
