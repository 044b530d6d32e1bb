"""The check that keeps dense idioms out of the source."""

import subprocess
import sys
from pathlib import Path

import plain_code
import pytest
from plain_code import BURIED_WALRUS, NESTED_TERNARY, REPEATED, TERNARY_IN_HEADER, VAGUE_NAME, check


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("'s' * (count > 1)", REPEATED),
        ("f', {name}' * bool(name)", REPEATED),
        ("[item] * (not hidden)", REPEATED),
        ("(shown and a in b) * [item]", REPEATED),
        ("for item in items if wanted else (): pass", TERNARY_IN_HEADER),
        ("[item for item in (items if wanted else ())]", TERNARY_IN_HEADER),
        ("if a if b else c: pass", TERNARY_IN_HEADER),
        ("while not (a if b else c): pass", TERNARY_IN_HEADER),
        ("a if b else c if d else e", NESTED_TERNARY),
        ("f(a if b else c) if d else e", NESTED_TERNARY),
        ("seen[key := f()] += 1", BURIED_WALRUS),
        ("if (found := f()) is None: pass", BURIED_WALRUS),
        ("if a and (found := f()): pass", BURIED_WALRUS),
        ("[one for one in items]", VAGUE_NAME.format("one")),
        ("sorted(items, key=lambda one: one.name)", VAGUE_NAME.format("one")),
        ("own, other = pair", VAGUE_NAME.format("own")),
        ("def f(*, own): pass", VAGUE_NAME.format("own")),
    ],
)
def test_a_dense_idiom_is_reported_with_its_line(source, message):
    assert check(f"pass\n{source}") == [(2, message)]


@pytest.mark.parametrize(
    "source",
    [
        "'-' * width",
        "[None] * len(items)",
        "values * (values > 0)",
        "for item in items: total += a if item else b",
        "[a if item else b for item in items if item]",
        "f(a if b else c, d if e else g)",
        "if found := f(): pass",
        "while not (found := f()): pass",
        "[found for item in items if (found := f(item))]",
        "found.name if (found := f()) else None",
        "someone = owner.own",
    ],
)
def test_plain_code_is_not_reported(source):
    assert check(source) == []


def test_the_script_names_file_and_line_and_fails_only_on_a_finding():
    def run(path):
        done = subprocess.run([sys.executable, plain_code.__file__, path], capture_output=True, text=True)
        return done.returncode, done.stdout

    Path("package").mkdir()
    Path("package/plain.py").write_text("first = 1\n")
    Path("package/dense.py").write_text("first = 1\none = 1\n")
    assert run("package/plain.py") == (0, "")
    assert run("package") == (1, f"package/dense.py:2: {VAGUE_NAME.format('one')}\n")
    assert run("missing") == (2, "")
