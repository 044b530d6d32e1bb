"""Reading studies: as people save them, within limits, with errors that say where and what."""

import codecs
import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from support import ROOT

from evenbench.errors import InputError
from evenbench.study.json_schema import study_schema
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

CLEAN = """\
# Café
workloads:
  - {name: mnist-mlp, lr: 0.0001, batch_size: [100, 1000]}
contenders:
  - torch
  - {name: half, use: jax, precision: bf16}
budget: 300
"""


def plan_of(content, path="study.yaml", **request):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return make_plan(document_for(Request(path, **request)))


def error_of(content, **request):
    with pytest.raises(InputError) as caught:
        plan_of(content, **request)
    return str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("  - ", "\xa0\xa0- "),
        CLEAN.replace("0.0001", "1e-4").replace("300", "5m"),
        CLEAN.replace("torch", "Torch").replace("mnist-mlp", "MNIST-MLP").replace("jax", "JAX").replace("bf16", "BF16"),
        CLEAN.replace("batch_size", "Batch-Size").replace("[100, 1000]", "{sweep: [100, 1000]}"),
        f"---\n{CLEAN}sites:\n...\n",
    ],
    ids=["bom", "utf16", "utf16-be", "cp1252", "crlf", "nbsp", "units", "case", "keys", "markers"],
)
def test_a_study_as_people_save_it_gives_the_same_plan(saved):
    assert plan_of(saved) == plan_of(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "budgit", "study.yaml:7: budgit: unknown key 'budgit'. Did you mean 'budget'?"),
        (
            "- torch",
            "- pytorch",
            "study.yaml:5: contenders[0].name: unknown contender 'pytorch'. Did you mean 'torch'?",
        ),
        ("mnist-mlp", "mnist-mpl", "study.yaml:3: workloads[0].name: unknown workload 'mnist-mpl'. Did you mean"),
        ("batch_size", "batchsize", "study.yaml:3: workloads[0].batchsize: unknown key 'batchsize'. Did you mean"),
        ("bf16", "b16", "study.yaml:6: contenders[1].precision: unknown precision 'b16'. Did you mean 'bf16'?"),
        ("0.0001", "-1", "study.yaml:3: workloads[0].lr: should be greater than 0"),
        ("0.0001", ".nan", "study.yaml:3: workloads[0].lr:"),
        ("0.0001", "true", "needs a number, not true"),
        ("300", "soon", "study.yaml:7: budget: 'soon' is not a duration"),
        ("1000]", "100000]", "only 60,000 training samples"),
        ("[100, 1000]", "[]", "a sweep needs a list of at least one value"),
        ("name: half", "name: torch", "two contenders are named 'torch'"),
        ("  - torch", "\t- torch", "study.yaml:5:"),
        ("budget: 300", "budget: 1\nbudget: 2", "study.yaml:8: duplicate key"),
        ("precision: bf16", "python: ./nowhere", "no interpreter './nowhere'"),
        ("precision: bf16", "packages: ['--index-url x']", "is not a requirement"),
        ("precision: bf16", "files: [study.yml]", "Did you mean 'study.yaml'?"),
        ("lr: 0.0001", "layers: [{dense: 9}]", "End it with {dense: 10}"),
        ("lr: 0.0001", "layers: [rellu, {dense: 10}]", "unknown layer 'rellu'. Did you mean 'relu'?"),
        ("lr: 0.0001", "layers: [{conv: 4, kernel: 29}, {dense: 10}]", "at least 29×29"),
        ("300", "!!python/object/apply:os.getpid []", "study.yaml:7:"),
    ],
)
def test_an_error_gives_the_place_and_the_way_out(old, new, message):
    assert message in error_of(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("#" * 200_000, "128 KiB"),
        ("a: " + "[" * 5000 + "]" * 5000, "20 levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "10,000 values"),
        ("a: &a [*a]", "10,000 values"),
        (CLEAN.replace("[100, 1000]", f"{list(range(1, 99))}, epochs: {list(range(1, 99))}"), "limit of 1,000"),
    ],
    ids=["size", "depth", "aliases", "cycle", "sweep"],
)
def test_a_study_past_a_limit_is_refused(content, limit):
    assert limit in error_of(content)


@pytest.mark.parametrize("content", ["", "just words", "- a list", b"\x89PNG\r\n\x1a\n\0\0\x81"])
def test_what_is_no_study_is_refused_by_name(content):
    assert error_of(content).startswith("study.yaml")


def test_a_wrong_study_exits_2_before_anything_is_made(cli, home):
    Path("study.yaml").write_text(CLEAN.replace("use: jax", "use: jacks"))
    done = cli("run", "study.yaml", "--json", status=2)
    assert (done.stdout, [path.name for path in Path().iterdir()]) == ("", ["study.yaml"])
    assert "study.yaml:6" in done.stderr


def test_the_mnist_nets_have_the_reference_settings():
    comparisons = make_plan(document_for(Request(["mnist-mlp", "mnist-lenet"]))).comparisons
    mlp, lenet = [comparison.params for comparison in comparisons]
    common = {"epochs": 15, "batch_size": 100, "momentum": 0.9, "nesterov": True}
    assert (common | {"lr": 0.006, "weight_decay": 1e-4}).items() <= mlp.items()
    assert (common | {"lr": 0.01, "weight_decay": 5e-4}).items() <= lenet.items()


def test_flags_override_the_study():
    settings = ["batch_size=50", "epochs=[1, 2]", "half.precision=fp16", "half.lr=1e-2"]
    plan = plan_of(CLEAN, contenders=["half", "TensorFlow"], settings=settings, flags={"budget": "1h30m"})
    assert [comparison.title for comparison in plan.comparisons] == ["mnist-mlp (epochs=1)", "mnist-mlp (epochs=2)"]
    half, other = plan.comparisons[0].contenders
    assert (half.precision, half.params["lr"], half.params["batch_size"]) == ("fp16", 0.01, 50)
    assert (other.name, other.params["lr"], plan.budget_s) == ("tensorflow", 1e-4, 5400)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=2", "Did you mean 'epochs'?"),
        ("halv.lr=1", "Did you mean 'half'?"),
        ("lr", "KEY=VALUE"),
        ("lr=1,2", "[1, 2]"),
    ],
)
def test_a_wrong_flag_is_named(setting, message):
    error = error_of(CLEAN, settings=[setting])
    assert error.startswith(f"--set {setting}")
    assert message in error


def test_a_contender_can_be_swept():
    contenders = plan_of(CLEAN.replace("bf16", "[fp32, bf16]")).comparisons[0].contenders
    assert [contender.name for contender in contenders] == ["torch", "half[precision=fp32]", "half[precision=bf16]"]


def test_spaces_and_accents_in_paths_work(cli, monkeypatch, tmp_path):
    folder = tmp_path / "mes études (1)"
    folder.mkdir()
    monkeypatch.setenv("EVENBENCH_HOME", str(folder / "cache é"))
    (folder / "l'été.sh").write_text("echo ran > proof\n")
    (folder / "étude 1.yaml").write_text('contenders:\n  - command: sh "l\'été.sh"\nrounds: 1\n')
    cli("run", folder / "étude 1.yaml", "--out", folder / "résultat 1")
    assert (folder / "proof").exists()
    assert (folder / "résultat 1/files/l'été.sh").exists()


def test_the_schema_takes_every_shipped_study_and_refuses_a_typo():
    studies = [
        *ROOT.glob("examples/**/*.yaml"),
        *ROOT.glob("studies/*.yaml"),
        ROOT / "src/evenbench/study/starter.yaml",
    ]
    validator = jsonschema.Draft202012Validator(study_schema())
    for text in (CLEAN, *(path.read_text() for path in studies)):
        validator.validate(YAML(typ="safe").load(text))
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(YAML(typ="safe").load(CLEAN.replace("precision", "presicion")))


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/study.schema.json").read_text()) == study_schema(), "run: make schema"


@pytest.mark.parametrize("command", ["python sub/train.py", "cd sub && python train.py", "cd sub; python -m train"])
def test_a_scripts_own_modules_are_kept_with_it(command):
    Path("sub/nets").mkdir(parents=True)
    Path("sub/train.py").write_text("import os, a as x\nfrom b import *\nfrom nets import (\n    c,\n)\n")
    for name in ("a", "b", "nets/c", "unused"):
        Path(f"sub/{name}.py").touch()
    files = plan_of(json.dumps({"contenders": [{"command": command}]})).files
    assert files == ["sub/a.py", "sub/b.py", "sub/nets/c.py", "sub/train.py"]


def kept_files(source, *modules):
    Path("train.py").write_text(source)
    for name in modules:
        Path(name).touch()
    return sorted(plan_of(json.dumps({"contenders": [{"command": "python train.py"}]})).files)


def test_imports_are_read_as_python_reads_them():
    Path("nets/deep").mkdir(parents=True)
    Path("nets/deep/c.py").write_text("from ..shared import x")
    source = '"""\nimport unused\n"""\nif True: import a\nimport os; import b\nfrom nets.deep import (  # (so)\n c)\n'
    files = kept_files(source, "a.py", "b.py", "nets/shared.py", "unused.py")
    assert files == ["a.py", "b.py", "nets/deep/c.py", "nets/shared.py", "train.py"]


def test_a_script_for_another_python_keeps_its_modules_too():
    Path("nets").mkdir()
    source = "print 'old'\ndef main():\n    import a\n    from nets import (\n        b,\n    )\nimport (\n"
    assert kept_files(source, "a.py", "nets/b.py", "unused.py") == ["a.py", "nets/b.py", "train.py"]
