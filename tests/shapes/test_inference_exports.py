"""`infer` and `tune` on PyTorch models, through the real exporters."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import SCRIPTS, by_name

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

pytestmark = pytest.mark.slow
PLANTED = {
    "frozen_sign": "lower values",
    "frozen_size": "larger values",
    "frozen_batch": "another shape",
    "cut_to_length": "another shape",
    "unrolled_length": "shapes=fixed",
    "dropout_on": "dropout",
    "lost_mask": "mask lost",
    "lost_padding_token": "token 0",
    "frozen_long_branch": "shapes=fixed",
    "lost_infinities": "mask lost",
    "lost_lengths": "further integers",
    "half_inputs": "usual inputs",
    "other_activation": "usual inputs",
}
SAVED = """
import os, torch
def build():
    with open("calls.txt", "a") as file:
        file.write("x")
    class Net(torch.nn.Sequential):
        pass
    net = Net(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Dropout(), torch.nn.AdaptiveAvgPool2d(1))
    net[0].weight.data *= float(open("scale.txt").read())
    return net, (torch.randn(2, 3, 16, 16),)
"""
UNUSUAL = """
import dataclasses, torch
from torch import nn
@dataclasses.dataclass
class Encoded:
    tokens: torch.Tensor
    pooled: torch.Tensor
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    def forward(self, x, padding, scale, power):
        tokens = self.layers(x.mul_(scale.sqrt()), src_key_padding_mask=padding)
        return Encoded(tokens, tokens.mean(1) ** power)
def encoder():
    return Encoder(), (torch.randn(2, 10, 16), torch.zeros(2, 10, dtype=bool), torch.ones(16), 2)
def time_first():
    return nn.LSTM(8, 8), (torch.randn(50, 1, 8),)
"""


@pytest.fixture(autouse=True)
def models(in_own_folder):
    shutil.copy(SCRIPTS / "exported_wrongly.py", "planted.py")
    Path("saved.py").write_text(SAVED)
    Path("scale.txt").write_text("1")


def infer(model, *contenders, **settings):
    study = {"workloads": [{"name": "infer", "model": model, **settings}], "contenders": list(contenders)}
    return evenbench.run(study | {"rounds": 0, "device": "cpu"})


def in_torch(program):
    python = prepare_environment(Contender(name="it", use="torch", device="cpu"), "inference", Progress()).python
    return subprocess.run([python, "-c", program], capture_output=True, check=True, text=True).stdout


@pytest.mark.parametrize(("function", "words"), PLANTED.items())
def test_a_planted_export_is_not_the_same(function, words):
    check = infer(f"planted.py:{function}", "onnxruntime").results[0]["check"]
    assert check["status"] == ("unchecked" if words == "shapes=fixed" else "different")
    assert words in check["hint"]


def test_an_export_for_one_shape_is_the_same_where_shapes_are_fixed():
    assert infer("planted.py:unrolled_length", "onnxruntime", shapes="fixed").results[0]["check"]["status"] == "same"


def test_a_model_that_is_random_itself_proves_nothing():
    check = infer("planted.py:always_random", "onnxruntime").results[0]["check"]
    assert (check["status"], check["cause"]) == ("unchecked", "random")


@pytest.mark.parametrize(
    ("function", "words"), [("unknown_operator", "linalg_eigh"), ("branch_on_data", "in branching()")]
)
def test_a_model_that_will_not_export_is_one_row_that_names_the_cause(function, words):
    eager, exported = infer(f"planted.py:{function}", "torch", "onnxruntime").results
    assert eager["check"]["status"] == "same"
    assert exported["status"] == "failed" and words in exported["reason"]


def test_every_runtime_runs_the_one_module_that_the_function_returned():
    channels_last = {"name": "last", "use": "torch", "params": {"layout": "channels_last"}}
    run = infer("saved.py:build", "torch", channels_last, "torch-compile", "aot-inductor", "onnxruntime", "openvino")
    assert [row["check"]["status"] for row in run.results] == ["same"] * 6
    assert Path("calls.txt").read_text() == "x"


def test_weights_that_the_function_reads_are_exported_again_when_they_change():
    first = infer("saved.py:build", "onnxruntime", batch_size=[1, 4]).results
    assert [row["work"]["batch_size"] for row in first] == [1, 4] and Path("calls.txt").read_text() == "x"
    Path("scale.txt").write_text("3")
    second = infer("saved.py:build", "onnxruntime").results[0]
    assert second["check"]["status"] == "same" and second["work"]["model_version"] != first[0]["work"]["model_version"]


def test_an_honest_model_of_unusual_parts_is_the_same_and_its_batch_is_found():
    Path("odd.py").write_text(UNUSUAL)
    encoder = infer("odd.py:encoder", "torch", "onnxruntime").results
    assert [row["check"]["status"] for row in encoder] == ["same"] * 2
    assert "tokens and pooled" in encoder[1]["check"]["covered"]
    (recurrent,) = infer("odd.py:time_first", "torch", batch_size=4).results
    assert recurrent["work"]["batch_size"] == 4 and recurrent["work"]["shapes"] == {"input": [50, 4, 8]}


def test_a_saved_program_runs():
    in_torch(
        "import saved, torch; net, x = saved.build(); torch.export.save(torch.export.export(net.eval(), x), 'a.pt2')"
    )
    assert [row["check"]["status"] for row in infer("a.pt2", "torch", "onnxruntime").results] == ["same"] * 2


def test_a_models_own_code_is_not_run_unasked_and_its_pickles_never():
    config = {"model_type": "mine", "architectures": ["Mine"], "auto_map": {"AutoModel": "code.Mine"}}
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/code.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    with pytest.raises(InputError, match="remote_code=true"):
        infer("model", "torch")
    Path("model/pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickles can run code"):
        infer("model", "torch")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def other(): pass", "has no function 'build'"),
        ("def build(): return 3", "must return a module and a tuple"),
        ("import no_such_package", "needs no_such_package"),
        ("def build():\n    return 1 / 0", "ZeroDivisionError.*mine.py:2"),
    ],
)
def test_a_function_that_gives_no_model_is_named(source, words):
    Path("mine.py").write_text(source)
    with pytest.raises(InputError, match=words):
        infer("mine.py:build", "torch")


@pytest.mark.parametrize(("function", "winner"), [("honest", "onnxruntime"), ("lost_mask", "torch")])
def test_a_tune_recommends_an_export_only_if_it_is_the_model(function, winner):
    run = evenbench.tune(f"planted.py:{function}", contenders=["onnxruntime"], budget="70s")
    assert run.recommended.partition("[")[0] == winner and "int8" not in run.recommended
    assert "onnxruntime" in by_name(run.results)
    assert in_torch(f"import ast; ast.parse(open({str(run.path / 'recommended/load.py')!r}).read())") == ""


@pytest.mark.readme
def test_a_public_model_is_the_same_on_your_own_texts():
    Path("texts.csv").write_text("text\n" + "".join(f"Sentence number {number} is here.\n" for number in range(12)))
    run = infer("sentence-transformers/all-MiniLM-L6-v2", "torch", "onnxruntime", "openvino", data="texts.csv")
    assert [(row["check"]["status"], row["facts"]["inputs"]) for row in run.results] == [("same", "yours")] * 3
