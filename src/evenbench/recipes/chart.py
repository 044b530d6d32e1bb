"""A recipe as a Helm chart. Its template is the plain manifests, made with marks where the values go."""

from __future__ import annotations

import json
import re

from evenbench import __version__
from evenbench.recipes.layout import usable_nodes
from evenbench.recipes.placement import Placement
from evenbench.recipes.rendering import next_step, objects
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.study.site_config import KubernetesConfig
from evenbench.util.files import short_hash

#: No cluster has so many nodes.
NODES = 918273645


def chart(placement: Placement, name: str) -> dict[str, str]:
    """Return its files by their paths."""
    site, recipe, variables = placement.site, placement.recipe, placement.variables()
    assert isinstance(site, KubernetesConfig)
    values = {"nodes": recipe.nodes, "image": recipe.image or site.image, "queue": site.queue or ""}
    values |= {"bucket": placement.bucket} if placement.bucket else {}
    settings = {key.removeprefix("RECIPE_").lower(): value for key, value in variables.items()}
    schema = {"properties": {"nodes": {"enum": usable_nodes(recipe)}}}
    about = {"apiVersion": "v2", "name": name, "version": "1.0.0", "description": recipe.summary or recipe.name}
    mark = f"mark{short_hash(repr(placement))}"
    return {
        "Chart.yaml": as_yaml(about | {"appVersion": __version__}),
        "values.yaml": as_yaml(values | {"settings": settings}),
        "values.schema.json": json.dumps(schema) + "\n",
        "templates/recipe.yaml": _template(placement, list(settings), mark),
        "templates/NOTES.txt": _notes(placement, mark),
        **{f"files/{file}": text for file, text in placement.files().items()},
    }


def _template(placement: Placement, settings: list[str], mark: str) -> str:
    variables = {f"RECIPE_{key.upper()}": f"{mark}.settings.{key}" for key in settings}
    keys = {"nodes": NODES, "image": f"{mark}.image", "queue": f"{mark}.queue"}
    text = _quoted(as_yaml(*objects(placement, f"{mark}name", variables, f"{mark}files", **keys)))
    if placement.bucket:
        text = text.replace(f"bucketName: {placement.bucket}\n", f"bucketName: {mark}.bucket\n")
    for pattern, template in (
        (rf"^(.*{mark}\.queue| +suspend: true)$", r"{{- if .Values.queue }}\n\1\n{{- end }}"),
        (rf"{mark}(\.settings\.\w+)$", r'{{ .Values\1 | toString | replace "$" "$$" | toJson }}'),
        (rf"{mark}(\.\w+)$", r"{{ .Values\1 | toString | toJson }}"),
        (rf"{mark}files$", '{{ (.Files.Glob "files/*").AsConfig | nindent 2 }}'),
        (f"{mark}name", "{{ .Release.Name }}"),
        (str(NODES), "{{ int .Values.nodes }}"),
    ):
        text = re.sub(pattern, template, text, flags=re.M)
    return text


def _notes(placement: Placement, mark: str) -> str:
    text = _quoted(next_step(placement, mark)).replace(mark, "{{ .Release.Name }}")
    text = re.sub(r"(?<=--devices=)\d+", "{{ mul .Values.nodes (int .Values.settings.devices_per_node) }}", text)
    for key in placement.facts().keys() & {"model", *placement.recipe.settings}:
        text = re.sub(rf"(?<=--{key.replace('_', '-')}=)[\w.-]+", f"{{{{ .Values.settings.{key} }}}}", text)
    return text + "\n"


def _quoted(text: str) -> str:
    """So that no text of the user's is taken for a template."""
    return text.replace("{{", '{{ "{{" }}')
