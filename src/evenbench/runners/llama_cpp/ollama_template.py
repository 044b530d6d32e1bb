"""Rewrites a model's Jinja chat template in Go's syntax.

Ollama would take the most similar of its own templates, which words the prompts differently from other engines.
"""

from __future__ import annotations

import json
import sys
from datetime import datetime
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

MARK = "\ue000"


def template_for(about: dict[str, Any]) -> str:
    try:
        return in_go(about["template"], about["tokens"], about["adds_start"])
    except (TemplateError, ValueError) as error:
        sys.exit(f"The chat template can't be rewritten for Ollama ({error}). Give one as the option `template`.")


def in_go(jinja: str, tokens: dict[str, str], adds_start: bool) -> str:
    """Render sample conversations, and keep what stands between their messages."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    template = environment.from_string(jinja, {"strftime_now": datetime.now().strftime, **tokens})

    def around(*roles: str) -> list[str]:
        messages = [{"role": role, "content": MARK} for role in roles]
        text = template.render(messages=messages, add_generation_prompt=True)
        # Ollama's tokenizer puts the start token in itself.
        parts = text.removeprefix(tokens["bos_token"] if adds_start else "").split(MARK)
        if len(parts) != len(roles) + 1:
            raise ValueError("it has none, or it leaves messages out")
        return [_printed(part) for part in parts]

    before_user, before_reply, after_reply, last = around("user", "assistant", "user")
    before_system, after_system, _ = around("system", "user")
    parts = [
        "{{range $i, $message := .Messages}}",
        '{{if and (eq $i 0) (eq .Role "system")}}' + before_system,
        "{{else if eq $i 0}}" + before_user,
        '{{else if eq .Role "assistant"}}' + before_reply,
        '{{else if and (eq $i 1) (eq (index $.Messages 0).Role "system")}}' + after_system,
        "{{else}}" + after_reply,
        "{{end}}{{.Content}}{{end}}" + last,
    ]
    return "".join(parts)


def _printed(text: str) -> str:
    """A JSON string is also a string in Go."""
    return "{{" + json.dumps(text, ensure_ascii=False) + "}}"
