"""Declaring a net: its shapes, its data, and what is refused or skipped before anything runs."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import save_bars

from evenbench.check.settings import differing_settings
from evenbench.datasets import cifar, datasets
from evenbench.errors import EvenbenchError, InputError
from evenbench.study import resolve
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.system import machine
from evenbench.util.progress import Progress
from evenbench.workloads import workloads
from evenbench.workloads.nets import data, grading, schedules
from evenbench.workloads.nets.layers import Graph, parameters_of
from evenbench.workloads.nets.sources import DataSpec


def comparison(workload, *contenders, settings=(), **keys):
    study = {"workloads": [workload], "contenders": list(contenders or ["torch"]), "device": "cpu", **keys}
    return make_plan(document_for(Request(study, settings=settings))).comparisons[0]


def arrays_of(path, **form):
    return {name: np.load(file) for name, file in data.prepared(DataSpec(str(path), **form), Progress())[0].items()}


@pytest.mark.parametrize(
    ("name", "count"),
    [("mnist-mlp", 795_010), ("mnist-lenet", 431_080), ("cifar10-convnet", 145_578), ("alexnet", 62_378_344)],
)
def test_the_nets_have_their_published_sizes(name, count):
    defaults = workloads()[name].defaults
    assert parameters_of(Graph(defaults["layers"], data.PUBLIC[defaults["data"]]).layers) == count


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ("{residual: [{conv: 4, kernel: 3}]}", "output of 26×26×4 to the 28×28×1 beside it"),
        (
            "{residual: [{dense: 5}, {conv: 4, kernel: 3}]}",
            "needs images, as height×width×channels, but its input has the shape 5",
        ),
        ("{maxpool: 29}", "at least 29×29, but its input has the shape 28×28×1"),
        ("{embedding: 8}", "to come first"),
        ("{lrn: 4}", "an odd number"),
        ("{dropout: 1}", "the share to drop"),
        ("{avgpool: 2, stride: 1, padding: same}", "an odd size"),
        ("{residual: [[relu]]}", "unknown layer"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused_with_its_line(layer, words):
    text = (
        f"contenders: [jax]\nworkloads:\n- name: net\n  data: mnist\n  layers:\n  - relu\n  - {layer}\n  - dense: 10\n"
    )
    Path("study.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        make_plan(document_for(Request("study.yaml")))
    assert words in str(caught.value) and "study.yaml:7" in str(caught.value)


def test_an_output_that_is_not_the_targets_shape_is_refused():
    with pytest.raises(InputError, match="gives 10 values, and a target has 28×28×1"):
        comparison({"name": "autoencoder", "layers": [{"dense": 10}]})


@pytest.mark.parametrize(
    ("workload", "contender", "words"),
    [
        ({"name": "rbm"}, "caffe", "caffe lacks an rbm layer"),
        ({"name": "lstm", "optimizer": "adamw"}, "caffe", "caffe lacks AdamW"),
        ({"name": "mnist-mlp", "nesterov": False}, "dl4j", "dl4j lacks momentum other than Nesterov's"),
        (
            {"name": "mnist-lenet", "layers": [{"conv": 4, "kernel": 28}, "batchnorm", {"dense": 10}]},
            "dl4j",
            "L2 on batch",
        ),
    ],
)
def test_what_a_framework_lacks_is_named_and_skipped(workload, contender, words):
    torch, other = comparison(workload, "torch", contender).contenders
    assert torch.skip is None and words in other.skip


def test_more_devices_than_exist_are_refused(monkeypatch):
    cores = len(machine.usable_cores())
    with pytest.raises(InputError, match=f"{cores + 1} devices are asked for, but it has {cores} core"):
        comparison({"name": "mnist-mlp", "batch_per": "device"}, devices=cores + 1)
    monkeypatch.setattr(resolve, "visible_gpus", lambda: ["one", "two"])
    assert comparison("mnist-mlp", device="cuda", devices=2).contenders[0].devices == 2
    with pytest.raises(InputError, match=r"2 GPUs can be seen here\. Mind CUDA_VISIBLE_DEVICES"):
        comparison("mnist-mlp", device="cuda", devices=4)


def test_a_list_of_devices_makes_contenders_whose_check_follows_the_batch(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: [0, 1])
    assert len(comparison({"name": "lstm", "devices": [1, 2]}).contenders) == 2
    with pytest.raises(InputError, match="4 workers are asked for, but it has 2 cores"):
        comparison({"name": "spark-mlp", "workers": 4}, "dl4j-spark")
    for batch_per, check in (("step", "auto"), ("device", "quality")):
        found = comparison({"name": "mnist-mlp", "batch_per": batch_per}, settings=["devices=[1,2]"]).contenders
        assert [(contender.name, contender.check) for contender in found] == [
            ("torch[devices=1]", "auto"),
            ("torch[devices=2]", check),
        ]


def test_the_open_division_needs_one_task():
    with pytest.raises(InputError, match="races to a `target`"):
        comparison("cifar10-convnet", division="open")
    with pytest.raises(InputError, match="is the same for all"):
        comparison("lstm", "torch", {"name": "jax", "params": {"data": "fashion-mnist"}}, division="open")


def test_synthetic_data_must_be_asked_for_and_is_labelled_and_not_graded(home, tmp_path):
    with pytest.raises(InputError, match="synthetic: true"):
        comparison("alexnet")
    planned = comparison({"name": "cifar10-convnet", "samples": 200, "target": 0.5}, settings=["synthetic=true"])
    job = workloads()["cifar10-convnet"].job(planned.params, 0, tmp_path)
    assert (planned.title, planned.quality_target, job.grade) == ("cifar10-convnet (synthetic=True)", None, None)
    assert np.load(job.inputs["x_train"]).shape == (200, 32, 32, 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "step", "decay_every": 2, "decay_by": 0.5}, [4, 4, 2, 2, 1, 1]),
        ({"schedule": "linear", "warmup_steps": 2}, [2, 4, 4, 3, 2, 1]),
        ({"schedule": "cosine"}, [4, 2 + 3**0.5, 3, 2, 1, 2 - 3**0.5]),
        ({}, [4]),
    ],
)
def test_schedules(settings, expected):
    params = comparison({"name": "mnist-mlp", "lr": 4, **settings}).params
    assert schedules.rates_of(params, 6) == pytest.approx(expected)


def test_explained_variance_is_one_for_the_targets_and_zero_for_their_mean():
    targets = np.array([[0, 2], [4, 6]], "float32")
    np.save("targets.npy", targets)
    for guess, quality in ((targets, 1), (targets + 1, 0.75), (np.array([[2, 4]] * 2, "float32"), 0)):
        save_file({"predictions": guess}, "given")
        assert grading.explained_variance(Path("targets.npy"), Path("given")) == (quality, 0)


def test_labels_may_be_numbers_or_absent(home):
    heights = {"y_train": np.linspace(0, 1, 640), "y_test": np.linspace(0, 1, 130)}
    assert arrays_of(save_bars("a.npz", **heights), labels="numbers")["y_test"].shape == (130, 1)
    assert len(arrays_of(save_bars("b.npz", y_train=None, y_test=None), labels="unused")["x_test"]) == 130


def cifar_files(layout):
    random, files, images = np.random.default_rng(0), {}, []
    for name in ("data_batch_1", "data_batch_2", "test_batch"):
        pixels = random.integers(256, size=(3, 32, 32, 3), dtype="uint8")
        images.append(pixels)
        rows = [bytes(image[y, x, colour] for colour, y, x in np.ndindex(3, 32, 32)) for image in pixels]
        if layout == "bin":
            files[f"{name}.bin"] = b"".join(bytes([label]) + row for label, row in zip((9, 0, 4), rows, strict=True))
        else:
            files[name] = pickle.dumps({"data": np.array([list(row) for row in rows], "uint8"), "labels": [9, 0, 4]}, 4)
    return files, np.concatenate(images)


@pytest.mark.parametrize("layout", ["bin", "py"])
def test_cifar_is_read_from_its_folder_and_from_its_archive(layout, home):
    files, images = cifar_files(layout)
    folder = Path(f"loose/cifar-10-batches-{layout}")
    folder.mkdir(parents=True)
    with tarfile.open("cifar-10.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            (folder / name).write_bytes(content)
            archive.add(folder / name, f"{folder.name}/{name}")
    for source in ("loose", folder, "cifar-10.tar.gz"):
        arrays = arrays_of(source)
        assert np.array_equal(np.concatenate([arrays["x_train"], arrays["x_test"]]), images / np.float32(255))
        assert arrays["y_train"].tolist() == [9, 0, 4] * 2
    with pytest.raises(InputError, match="does not hold all of CIFAR-10"):
        datasets()["cifar10"].ensure(Progress(), folder)
    (folder / name).write_bytes(content[:-20])
    with pytest.raises(InputError, match="damaged"):
        cifar.read_files(cifar.find_files(folder))


def test_cifar_out_of_reach_says_what_to_do(home):
    with pytest.raises(EvenbenchError, match=r"--from FOLDER.*synthetic=true"):
        datasets()["cifar10"].ensure(Progress())


def test_fashion_mnist_has_its_published_class_counts():
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    assert np.bincount(np.load(datasets()["fashion-mnist"].ensure(Progress()) / "y_train.npy")).tolist() == [6000] * 10


def test_an_image_folder_as_people_save_it_gives_the_clean_ones_data(home):
    pixels = np.random.default_rng(0).integers(256, size=(2, 5, 6, 8, 3), dtype="uint8")
    turned = Image.Exif()
    turned[0x0112] = 6
    for label, name in enumerate(("cats", "dögs")):
        for root in ("clean", "saved/unzipped"):
            Path(root, name).mkdir(parents=True)
        Path("saved/unzipped", name, "._0.png").write_bytes(b"resource fork")
        Path("saved/unzipped", name, "Thumbs.db").write_bytes(b"thumbnails")
        for number, image in enumerate(map(Image.fromarray, pixels[label])):
            image.save(f"clean/{name}/{number}.png")
            image.rotate(90, expand=True).convert("RGBA").save(f"saved/unzipped/{name}/{number}.PNG", exif=turned)
    Path("saved/__MACOSX").mkdir()
    clean, saved = arrays_of("clean"), arrays_of("saved")
    assert all(np.array_equal(clean[name], saved[name]) for name in clean)
    assert np.array_equal(clean["x_test"], pixels[:, 4] / np.float32(255)) and clean["y_test"].tolist() == [0, 1]

    Image.new("L", (20, 9)).save("clean/cats/other.jpg")
    with pytest.raises(InputError, match=r"differ in size\. Give an image_size"):
        arrays_of("clean")
    assert arrays_of("clean", image_size=4)["x_train"].shape == (9, 4, 4, 3)
    whole = io.BytesIO()
    Image.fromarray(pixels[0, 0]).save(whole, "png")
    Path("clean/cats/cut.png").write_bytes(whole.getvalue()[:80])
    with pytest.raises(InputError, match=r"cut\.png is not a readable image"):
        arrays_of("clean", image_size=4)


def test_an_unlabelled_test_folder_gives_way_to_a_labelled_one_and_only_drawn_images_are_opened(home):
    for name in ("train/a/0", "train/b/0", "train/b/1", "val/a/0", "test/0"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 3)).save(f"set/{name}.png")
    assert [len(arrays_of("set")[name]) for name in ("y_train", "y_test")] == [3, 1]
    for name in ("a/0", "b/0"):  # The one draw is the third.
        Path(f"set/train/{name}.png").write_bytes(b"")
    assert arrays_of("set", samples=1)["y_train"].tolist() == [1]


def test_dropout_that_only_one_contender_has_is_not_hidden_by_the_check():
    dropping = {"name": "jax", "params": {"layers": [{"dense": 1000}, "relu", {"dropout": 0.5}, {"dense": 10}]}}
    planned = comparison("mnist-mlp", "torch", dropping)
    assert planned.checking.needs_own_trial and differing_settings(planned.work_keys, *planned.contenders) == ["layers"]
