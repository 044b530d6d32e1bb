"""Every command, study and link in the README and docs/. A new one is covered by itself, or fails until it is."""

import glob
import json
import os
import re
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer
from manual import PAGES, anchors_of, blocks_of, command_lines, commands_in, relative_links
from readers_files import BERT, PROGRAMS, SITES, provide
from repositories import Repository
from ruamel.yaml import YAML
from support import ROOT, run_study

from evenbench.cli import app
from evenbench.models import hub
from evenbench.recipes import prerequisites
from evenbench.recipes.catalog import recipe_named
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

#: Run as they are written. `run`, `load` and `recipe run` are cut short in `run_command`.
CHEAP = (
    *("--version", "analyze", "cancel", "compare", "data list", "doctor", "env list", "env lock", "export", "init"),
    "exports list",
    *("list", "pack", "recipe list", "recipe render", "report", "reproduce", "resume", "schema", "score", "status"),
)
NEED_ARGUMENTS = (
    "analyze",
    "bisect",
    "compare",
    "diff",
    "export",
    "load",
    "pack",
    "report",
    "reproduce",
    "resume",
    "run",
    "score",
)
ABOUT_THE_CACHE = ("evenbench data", "evenbench doctor", "evenbench env", "evenbench exports")
#: How the others begin, and why they are not run here. evenbench's own still have their flags parsed.
NOT_RUN = {
    "pip install .": "test_environments.py installs the wheel",
    "make demo": "takes 100 s; test_runners.py runs its workload",
    "evenbench --install-completion": "edits your shell's files; test_help.py runs the script that it installs",
    "make test": "it runs this file",
    "make test-gpu": "needs a GPU; test_cuda_conditions.py runs it on the CPU",
    "make gpu-wheels": "downloads wheels; test_cuda_conditions.py runs it, and installs them",
    "podman build": "needs Podman; test_images.py builds an exported study",
    "podman run": "needs Podman; test_images.py runs that image",
    "evenbench diff main": "needs a repository; test_diff.py runs it",
    "evenbench bisect": "needs a repository, or an index; test_bisect.py runs it on both",
    "evenbench tune": "searches for minutes; test_knobs.py and test_inference.py run it on small jobs",
    "evenbench check-plugin": "needs a plug-in; test_plugin.py runs it on the example and on planted faults",
    "evenbench data fetch": "needs the real data; test_data.py runs it",
    "evenbench env build": "installs gigabytes; test_environments.py runs it on a small package",
    "evenbench env remove": "needs an environment; test_environments.py builds one and removes it",
    "evenbench exports remove": "needs an export; test_inference.py makes one and removes it",
    "evenbench env lock torch -p": "resolves PyTorch anew; test_reproduce.py pins a small package",
    "evenbench env lock NAME --update": "rewrites the runner's locks; test_plugin.py runs it on an installed copy",
    "evenbench project": "needs a run of llm-pretrain; test_pretraining.py makes one and projects it",
}
MOST_WORDS = 1500
#: What a placeholder stands for, after its flag.
PLACEHOLDERS = {("--model", "NAME"): "mock", ("--site", "NAME"): "box", ("--base", "IMAGE"): "python:3.12"}
#: For a page's YAML that shows only a part of a study.
WORKLOAD_OF = {"docs/word2vec.md": "word2vec", "docs/acceptance.md": {"name": "all-reduce", "message_bytes": "1GiB"}}

#: test_tutorial.py runs the tutorial's, in their order.
LINES = {line: page for page in reversed(PAGES) if page != "docs/tutorial.md" for line in command_lines(page)}
YAML_BLOCKS = [(page, block) for page in PAGES for block in blocks_of(page, "yaml")]
STUDIES = sorted(
    str(path.relative_to(ROOT)) for top in ("examples", "studies") for path in ROOT.glob(f"{top}/**/*.yaml")
)


class ReachedTheClusterError(Exception):
    pass


@pytest.fixture(autouse=True)
def readers_machine(tmp_path, monkeypatch):
    def reach_the_cluster(*_):
        raise ReachedTheClusterError

    (programs := tmp_path / "bin").mkdir()
    for name, body in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    (config := tmp_path / "config.yaml").write_text(json.dumps({"sites": SITES}))
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), os.path.dirname(sys.executable), os.environ["PATH"]]))
    monkeypatch.setenv("EVENBENCH_CONFIG", str(config))
    monkeypatch.setattr(prerequisites, "check", reach_the_cluster)
    monkeypatch.setattr(hub, "_download", lambda name, *_: pytest.fail(f"give {name} a stand-in in readers_files.py"))


def is_quick(line):
    """The others start processes, draw reports or read every recipe."""
    expensive = "analyze|doctor|export|load|pack|recipe|report|reproduce|resume|schema|score"
    return not re.search(f"^evenbench ({expensive})|--cmd|--site", line)


def marks_of(line):
    if is_quick(line):
        return []
    return [pytest.mark.slow, pytest.mark.readme] if LINES[line] == "README.md" else [pytest.mark.slow]


def begins(words, start):
    return words[: len(start.split())] == start.split()


def call(*arguments):
    with pytest.raises(SystemExit) as ending:
        app(list(arguments), prog_name="evenbench")
    assert not ending.value.code


def parse(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("evenbench", arguments)


def run_command(words, server):
    if any(begins(words, start) for start in NOT_RUN):
        if words[0] == "evenbench" and words[2:]:
            parse(words[1:])
        return
    assert words[0] == "evenbench", "run it in this file, or give the reason in NOT_RUN"
    if len(words) == 2 and words[1] in NEED_ARGUMENTS:  # The text only names it.
        words = [*words, "--help"]
    elif words[1] in ("reproduce", "resume"):
        run_study({"name": "nothing", "command": "true"}, out=words[2])
    pairs = list(pairwise(words))
    provide(part for flag, word in pairs if flag not in ("--out", "-o") for part in re.split("[= ]", word))
    arguments = [one for pair in pairs for one in sorted(glob.glob(pair[1])) or [PLACEHOLDERS.get(pair, pair[1])]]
    if "--help" in arguments:
        call(*arguments)
    elif begins(arguments, "run"):
        call(*arguments, *(["--rounds", "1"] if arguments[1] == "--cmd" else ["--dry-run"]))
    elif begins(arguments, "load"):
        # One slot, so that a search for the capacity finds an end.
        mock = server(ttft_s=0.2, slots=1) if "--capacity" in arguments else server()
        short = ["--duration", "1s"] if "--duration" in arguments else ["--requests", "8"]
        call("load", mock.url, *arguments[2:], *short)
        assert mock.bodies
    elif begins(arguments, "recipe run"):
        assert "--no-checks" not in arguments, "it would launch the recipe"
        with pytest.raises(ReachedTheClusterError):  # By then it is placed and planned.
            app(arguments)
    else:
        assert any(begins(arguments, start) for start in CHEAP), "add it to CHEAP, or give the reason in NOT_RUN"
        call(*arguments)


@pytest.mark.parametrize(
    "line",
    [pytest.param(line, marks=marks_of(line)) for line in LINES],
    ids=[f"{page}: {line}" for line, page in LINES.items()],
)
def test_a_command_works(line, server, request):
    if line.startswith(ABOUT_THE_CACHE):
        request.getfixturevalue("home")
    for words in commands_in(line):
        run_command(words, server)


@pytest.mark.parametrize("start", NOT_RUN)
def test_an_excuse_is_still_needed(start):
    assert any(begins(words, start) for line in LINES for words in commands_in(line))


@pytest.mark.parametrize(
    "line",
    ["curl example.com", "evenbench run mnist-mlp --epochs 1", "evenbench run mnist-mpl", "evenbench env build --all"],
)
def test_an_unknown_or_wrong_command_would_fail(line, server, request):
    with pytest.raises(Exception, match=r"NOT_RUN|assert not 2|No such option"):
        test_a_command_works(line, server, request)


@pytest.mark.parametrize(("page", "block"), YAML_BLOCKS, ids=[page for page, _ in YAML_BLOCKS])
def test_a_yaml_block_is_a_study_a_recipe_or_a_workflow(page, block):
    keys = YAML(typ="safe").load(block)
    provide(re.findall(r"[\w./-]+", block))
    if "jobs" in keys:
        assert re.search(r"uses: \w+/evenbench@", block), "test_action.py checks a workflow that uses the action"
    elif "launch" in keys:
        Path("recipe.yaml").write_text(block)
        assert recipe_named("recipe.yaml").texts()
    else:
        if "ref:" in block:
            repository = Repository(".")
            repository.git("init", "-q")
            repository.git("tag", "v1.0", repository.commit({}))
        rest = {"workloads": [WORKLOAD_OF.get(page, "mnist-mlp")], "contenders": ["torch"]}
        Path("shown.yaml").write_text(block + "".join(f"{key}: {rest[key]}\n" for key in rest.keys() - keys.keys()))
        check_plans("shown.yaml")


@pytest.mark.parametrize("study", STUDIES)
def test_a_shipped_study_plans(study, monkeypatch):
    if study in ("studies/inference.yaml", "studies/bert-finetune.yaml"):  # Their plans read each model's config.
        monkeypatch.setattr(hub, "config", lambda *_: BERT | {"vocab_size": 100})
    check_plans(ROOT / study)


def check_plans(study):
    keys = YAML(typ="safe").load(Path(study))
    sites = ["hpc"] if keys.get("each_node") and not keys.get("sites") else []
    comparisons = make_plan(document_for(Request(study, sites=sites))).comparisons
    assert comparisons and all(any(not one.skip for one in each.contenders) for each in comparisons)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_short_and_linked_to(page):
    assert len(re.findall(r"\S*\w\S*", (ROOT / page).read_text(encoding="utf-8"))) <= MOST_WORDS, "split it by topic"
    assert page == "README.md" or (ROOT / page) in linked_pages()


@cache
def linked_pages():
    return {
        ((ROOT / page).parent / link.partition("#")[0]).resolve() for page in PAGES for link in relative_links(page)
    }


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = unquote(link).partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in relative_links(page) if not resolves(link)] == []
