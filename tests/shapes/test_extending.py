"""A new shape is one folder, and a new measured metric is a meter and a row. Each is added to a copy of the package."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PYTHON, values_of, write_study
from throwaway_plugins import install_plugin

import evenbench
from evenbench.envs.catalog import definitions
from evenbench.shapes import shapes

PACKAGE = Path(evenbench.__file__).parent

METER = """
from evenbench.engine.meters import Meter

class FileMeter(Meter):
    most = 0

    def sample(self, processes):
        self.most = max([self.most, *(process.num_fds() for process in processes.current)])

    def readings(self, processes):
        return {"peak_open_files": self.most}

METER = FileMeter
"""
ROW = '    _row("peak_open_files", "open files", "count", "lower", metered="peak", shown="always"),\n'

SHAPE = """
from evenbench.analysis.metrics import whole_run_metrics
from evenbench.analysis.rules import Rules
from evenbench.engine.context import noting_failure
from evenbench.records.checks import Check
from evenbench.report.cells import Cell, Grid
from evenbench.report.view import View
from evenbench.shapes import Shape
from evenbench.shapes.rounds import Rounds

class AnswerRounds(Rounds):
    def run_contender(self, contender, number):
        trial = self.context.new_trial(contender, "full", number, self.plan.seed)
        with self.context.recording([trial]), noting_failure(trial), self.context.launch(contender, trial) as running:
            running.run_to_end(None, lambda: None)
            trial.work = {"answer": running.log.read_text().strip()}

class AnswerRules(Rules):
    def fill(self, result, contender, timing, full):
        result.metrics = whole_run_metrics(self.comparison, full)
        result.primary_metric = "wall_s"

    def check(self, baseline, contender, results):
        is_same = results[baseline.name].work == results[contender.name].work
        return Check(status="same" if is_same else "different", by="outputs", hint="It printed another answer.")

class AnswerView(View):
    def tables(self):
        lines = [[Cell(row.label), Cell(row.result.work["answer"])] for row in self.ranking.rows]
        return [("Answers", Grid(["answers", "printed"], lines))]

SHAPE = Shape("answers", AnswerRules, AnswerView, lambda: AnswerRounds)
"""
WORKLOAD = """
from evenbench.workloads import Job, Settings, Workload

class Question(Workload):
    shape = "answers"
    def resolve(self, settings, folder): return settings.model_dump()
    def prepare(self, params, progress): return {"inputs": "none"}
    def job(self, params, seed, folder): return Job({}, {})

WORKLOADS = [Question("question", "Prints an answer", "questions", Settings)]
"""


@pytest.fixture
def copy():
    ignored = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(PACKAGE, "site-packages/evenbench", ignore=ignored)).absolute()


def test_a_meter_and_a_row_put_a_new_metric_into_every_format(copy, cli):
    (copy / "engine/meters/files.py").write_text(METER)
    table = copy / "records/metrics.py"
    table.write_text(table.read_text().replace("    # Quality.\n", ROW + "    # Quality.\n"))
    env = os.environ | {"PYTHONPATH": str(copy.parent)}
    command = f"{PYTHON} -c 'import os, time; files = [open(os.devnull) for _ in range(50)]; time.sleep(1)'"

    (row,) = cli.json("run", "--cmd", command, "--rounds", 1, "--out", "run", env=env)["results"]
    assert 50 <= values_of(row)["peak_open_files"] < 70
    assert "open files" in cli("report", "run", env=env).stdout and "open files" in Path("run/report.html").read_text()
    for flags in (["--format", "csv"], ["--samples"]):
        assert "peak_open_files" in cli("report", "run", *flags, env=env).stdout
    assert "wall_s" in cli.json("report", "run")["results"][0]["metrics"], "it also opens without the meter"


def test_one_folder_brings_a_new_shapes_rounds_check_and_tables(copy, cli):
    env = install_plugin("questions", {"workloads": "questions"}, {"questions.py": WORKLOAD})
    (copy / "shapes/answers").mkdir()
    (copy / "shapes/answers/__init__.py").write_text(SHAPE)
    commands = {"a": "echo 42", "b": "expr 6 + 36", "c": "echo 41"}
    study = write_study(*({"name": name, "command": line} for name, line in commands.items()), workloads=["question"])

    results = cli.json("run", study, "--rounds", 2, "--out", "run", env=env, status=1)["results"]
    assert [(row["check"]["status"], row["rounds"]) for row in results] == [("same", 2), ("same", 2), ("different", 2)]
    assert results[1]["speedup"]["low"] and results[2]["verdict"] is None
    assert "<h3>Answers</h3>" in Path("run/report.html").read_text()
    assert "the shape 'answers', which this evenbench lacks" in cli("report", "run", status=2).stderr


def compared_texts(tree):
    """The strings that code tests for with == or `in`."""
    for comparison in ast.walk(tree):
        if isinstance(comparison, ast.Compare):
            yield from (node.value for node in ast.walk(comparison) if isinstance(node, ast.Constant))


@pytest.mark.parametrize("package", ["engine", "analysis", "check", "report", "pipeline"])
def test_the_core_tests_no_shape_and_no_contenders_name(package):
    names = {*shapes(), *definitions()}
    for path in (PACKAGE / package).rglob("*.py"):
        assert not names & set(compared_texts(ast.parse(path.read_text()))), path


def test_reading_a_run_imports_no_engine():
    code = "import sys, evenbench.api.reading; sys.exit('evenbench.engine' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
