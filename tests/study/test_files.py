"""Which of the user's files a run keeps."""

import zipfile
from pathlib import Path

import pytest

from evenbench.errors import InputError
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def kept(command="true", files=()):
    return make_plan(document_for(Request({"contenders": [{"command": command, "files": list(files)}]}))).files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["."], ["a.txt", "keep.log", "src/b.txt", "src/tokenizer.json"]),
        (["src"], ["src/b.txt", "src/tokenizer.json"]),
        (["*.log"], ["keep.log"]),
        (["a.log", "src/.flake8", "src/mine.txt"], ["a.log", "src/.flake8", "src/mine.txt"]),
        (["build"], ["build/c.txt"]),
        (["src/.f*"], ["src/.flake8"]),
    ],
)
def test_folders_and_patterns_leave_out_what_is_ignored_hidden_secret_or_a_run(files, expected):
    names = ["a.txt", "a.log", "keep.log", "build/c.txt", "build/c.log", "src/b.txt", "src/b.log", "src/mine.txt"]
    names += ["src/.flake8", "src/tokenizer.json", "kaggle.json", "env/pyvenv.cfg", "env/x.py", "old/logs/x.txt"]
    write(dict.fromkeys(names, ""))
    write({".gitignore": "*.log\n!keep.log\nbuild/\n!\n", "src/.gitignore": "/mine.txt"})
    write({"old/run.json": '{"format": 1, "evenbench": "1"}'})
    with zipfile.ZipFile("public.zip", "w") as archive:
        archive.writestr("public/run.json", "{}")
    assert kept(files=files) == expected


def test_the_rules_of_the_whole_repository_hold(monkeypatch):
    write({".git/info/exclude": "b", ".gitignore": "study/a", "study/a": "", "study/b": "", "study/c": ""})
    monkeypatch.chdir("study")
    assert kept(files=["."]) == ["c"]


def test_a_file_of_secrets_is_refused_even_by_name():
    write({"kaggle.json": "{}"})
    with pytest.raises(InputError, match="file of secrets"):
        kept(files=["kaggle.json"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./job data", ["job"]),
        ("A=1 timeout 5s ./job>data", ["job"]),
        ("bash -e job data", ["job"]),
        ("true;cat data|sh job", ["job"]),
        ("sh -c 'cd tools && ./train'", ["tools/helper.py", "tools/train"]),
        ("my-launcher tools/train", ["tools/helper.py", "tools/train"]),
        ("python -m json.tool data; python -c pass data", []),
        ("job; wc data; ./binary; env/bin/tool; . ./.env", []),
    ],
)
def test_a_script_needs_no_suffix(command, expected):
    write({"job": "true", "data": "1", "binary": "\0", ".env": "", "env/pyvenv.cfg": "", "env/bin/tool": "#!/bin/sh"})
    write({"tools/train": "#!/usr/bin/env python\nimport helper", "tools/helper.py": ""})
    assert kept(command) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh run.sh", ["model.py", "run.sh", "tools/last.py", "tools/next", "train.py"]),
        ("python -m pkg", ["pkg/__main__.py", "pkg/part.py"]),
        ('python "$PWD/train.py"', ["model.py", "train.py"]),
        ("awk -f sum.awk data", ["sum.awk"]),
    ],
)
def test_scripts_are_found_behind_wrappers_and_in_packages(command, expected):
    write(
        {"run.sh": ". ./keys.sh\npython train.py\ntools/next\nsh run.sh\n", "keys.sh": "", "train.py": "import model"}
    )
    write({"tools/next": '#!/bin/bash\ncd "$(dirname "$0")"\npython last.py', "tools/last.py": "", "model.py": ""})
    write({"pkg/__main__.py": "from . import part", "pkg/part.py": "", "sum.awk": "", "data": ""})
    assert kept(command) == expected
