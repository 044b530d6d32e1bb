"""Keeps one comment on a pull request up to date. It is the only step that has the token."""

from __future__ import annotations

import json
import os
import re
import urllib.request
from itertools import count
from pathlib import Path
from typing import Any

PAGE = 100
#: GitHub takes 65,536 characters.
MOST_DETAIL = 50_000
MOST_OUTCOME = 10_000


def call(method: str, path: str, body: str | None = None) -> Any:
    address = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}"
    data = None if body is None else json.dumps({"body": body}).encode()
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = urllib.request.Request(address, data, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['COMMENT_TOKEN']}")
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def earlier_comment(pull_request: str, mark: str) -> int | None:
    """Only a bot's counts, since anybody can write the mark into a comment that they may edit later."""
    for page in count(1):
        comments = call("GET", f"{pull_request}/comments?per_page={PAGE}&page={page}")
        for comment in comments:
            if comment["user"]["type"] == "Bot" and comment["body"].startswith(mark):
                return int(comment["id"])
        if len(comments) < PAGE:
            break
    return None


def text_of(summary: str) -> str:
    """Show the outcome and its cause, and fold the rest."""
    outcome, heading, rest = summary.partition("\n## ")
    causes = re.findall(r"^Why: .*", rest, re.M)
    text = "\n\n".join([outcome.replace("# ", "### ", 1).strip(), *causes])[:MOST_OUTCOME]
    if not rest or len(rest) > MOST_DETAIL:
        return text
    return f"{text}\n\n<details><summary>The whole report</summary>\n{heading}{rest}\n</details>"


def main() -> None:
    pull_request = os.environ["COMMENT_PULL_REQUEST"]
    name = re.sub(r"\W+", "_", os.environ["COMMENT_NAME"])
    mark = f"<!-- evenbench diff: {name} -->"
    body = f"{mark}\n{text_of(Path(os.environ['COMMENT_SUMMARY']).read_text(encoding='utf-8'))}"
    try:
        if number := earlier_comment(pull_request, mark):
            call("PATCH", f"comments/{number}", body)
        else:
            call("POST", f"{pull_request}/comments", body)
    except OSError as error:  # The verdict stands, and is in the job's summary.
        print(f"::warning::No comment was written ({error}). Give the job the permission `pull-requests: write`.")


if __name__ == "__main__":
    main()
