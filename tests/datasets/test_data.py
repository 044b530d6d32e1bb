import gzip
import hashlib
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import save_bars, serving

from evenbench.datasets import datasets, idx, mnist
from evenbench.errors import EvenbenchError, InputError
from evenbench.util.progress import Progress
from evenbench.workloads import GradingError
from evenbench.workloads.nets import data
from evenbench.workloads.nets.grading import accuracy
from evenbench.workloads.nets.sources import DataSpec


@pytest.fixture(scope="module")
def idx_folder(tmp_path_factory):
    """Real MNIST, in the files of its makers' format."""
    cached, folder = datasets()["mnist"].ensure(Progress()), tmp_path_factory.mktemp("idx")
    for key, name in idx.FILES.items():
        array = np.load(cached / f"{key}.npy")
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    return folder


def test_mnist_has_its_published_class_counts(idx_folder):
    arrays = idx.read_folder(idx_folder)
    assert arrays["x_train"].shape == (60_000, 28, 28)
    assert np.bincount(arrays["y_test"]).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_the_mirror_comes_first(idx_folder, home, monkeypatch):
    # The pixels are the official ones, but gzip packs them into other bytes.
    packed = {key: (idx_folder / f"{name}.gz").read_bytes() for key, name in idx.FILES.items()}
    monkeypatch.setattr(mnist, "OFFICIAL", {k: (hashlib.sha256(b).hexdigest(), len(b)) for k, b in packed.items()})
    with serving(idx_folder) as address:
        monkeypatch.setenv("EVENBENCH_MNIST_URL", address)
        datasets()["mnist"].ensure(Progress())
    assert datasets()["mnist"].entry.description()["source"] == "the official mirror"


def test_a_wrong_checksum_and_no_index_leave_nothing_and_say_what_to_do(idx_folder, home, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(home / "empty"))
    with serving(idx_folder) as address, pytest.raises(EvenbenchError, match=r"checksum is wrong.*--from FOLDER"):
        monkeypatch.setenv("EVENBENCH_MNIST_URL", address)
        datasets()["mnist"].ensure(Progress())
    assert not (home / "data/mnist").exists()


def test_a_users_folder_is_fetched_listed_and_removed(idx_folder, home, cli):
    def cached_bytes():
        return next(one["bytes"] for one in cli.json("data", "list")["data"] if one["name"] == "mnist")

    unpacked = Path("MNIST/raw")
    unpacked.mkdir(parents=True)
    for file in idx_folder.iterdir():
        (unpacked / file.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(file.read_bytes()))
    cli("data", "fetch", "MNIST", "--from", "MNIST")
    assert cached_bytes() > 70_000 * 784
    cli("data", "remove", "mnist")
    assert cached_bytes() is None

    labels = unpacked / "t10k-labels.idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1] + b"\0")
    assert "does not hold MNIST" in cli("data", "fetch", "mnist", "--from", "MNIST", status=2).stderr
    labels.write_bytes(labels.read_bytes()[:-1])
    assert "is damaged" in cli("data", "fetch", "mnist", "--from", "MNIST", status=2).stderr


def test_an_npz_in_other_conventions_gives_the_same_data(home):
    with np.load(save_bars("clean.npz")) as clean:
        np.savez_compressed(
            "other.npz",
            X_train=clean["x_train"].transpose(0, 3, 1, 2).astype("float64"),
            test_x=clean["x_test"].transpose(0, 3, 1, 2),
            Y_train=np.eye(3)[clean["y_train"]],
            y_test=clean["y_test"][:, None].astype("float32"),
        )
    assert (
        data.prepared(DataSpec("other.npz", "first"), Progress())[1]
        == data.prepared(DataSpec("clean.npz"), Progress())[1]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": None}, "has no y_test"),
        ({"y_test": np.zeros(7)}, "130 samples, but y_test has 7 labels"),
        ({"y_train": np.full(640, 0.5)}, "one class number"),
        ({"x_test": np.full((130, 12, 12, 3), np.nan)}, "NaN"),
        ({"x_test": np.zeros((130, 5))}, "have the shape"),
        ({"y_test": np.array([{}] * 130)}, "not a readable .npz of numbers"),
    ],
)
def test_wrong_data_is_explained(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        data.outline(DataSpec(save_bars(tmp_path / "bad.npz", **change)))


def test_the_harness_grades_scores_or_labels_and_refuses_the_rest():
    np.save("labels.npy", [0, 1, 1, 2])

    def grade(predictions):
        save_file({"predictions": np.array(predictions, "float32")}, "given")
        return accuracy(Path("labels.npy"), Path("given"))

    assert grade([0, 1, 0, 2]) == grade(np.eye(3)[[0, 1, 0, 2]]) == (0.75, 0.5)
    for wrong in ([0, 1], [0, 1, np.nan, 2]):
        with pytest.raises(GradingError):
            grade(wrong)
