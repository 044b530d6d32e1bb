"""Write the YAML that Kubernetes and SkyPilot are given."""

from __future__ import annotations

import io
from typing import Any

from ruamel.yaml import YAML


def as_yaml(*documents: dict[str, Any]) -> str:
    """Write the documents as one stream.

    It follows YAML 1.1, which Kubernetes and SkyPilot read, so that `no` and `1:30` stay text.
    """
    return "---\n".join(map(_document, documents))


def without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _document(fields: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    yaml.default_flow_style = False
    yaml.width = 10**6
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    text = io.StringIO()
    yaml.dump(fields, text)
    return text.getvalue().partition("---\n")[2]
