"""What frameworks and trackers log becomes a row's reported figures."""

from pathlib import Path

import pytest
from support import run_study

from evenbench.attach import figures
from evenbench.records import metrics

KERAS = """
import keras, numpy as np
x = np.random.rand(64, 4).astype("float32"); y = (x[:, 0] > 0.5).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, activation="sigmoid")])
model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, batch_size=8, epochs=2, validation_split=0.25, verbose=0).history
from evenbench import trial
trial.report(last=history["val_loss"][-1], evaluated=model.evaluate(x, y, verbose=0)[0])
"""
TRACKERS = """
import torch, wandb
from torch.utils.tensorboard import SummaryWriter
from evenbench import trial
trial.report(val_loss=1)
writer = SummaryWriter("board")
run = wandb.init(mode="disabled")
for step in trial.steps(range(3)):
    writer.add_scalar("Accuracy/test", torch.tensor(step / 4), step)
    writer.add_scalar("lr", 0.1, step)
    wandb.log({"val_loss": 5, "test": {"f1": step / 8}, "bleu": float("nan"), "confusion_acc": [[1, 2]]})
    run.log({"wer": step})
for layer in range(300):
    writer.add_scalar(f"layer{layer}/loss", layer + 10)
"""
LIGHTNING = """
import lightning, torch
from evenbench import trial
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        return self.layer(batch).square().mean()
    def validation_step(self, batch, index):
        self.log("val_loss", self.layer(batch).square().mean())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
loader = torch.utils.data.DataLoader(torch.rand(64, 4), 8)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(Model(), loader, loader)
trial.report(last=trainer.callback_metrics["val_loss"])
"""
TRAINER = """
import torch, transformers
from evenbench import trial
config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
data = [{"input_ids": row, "labels": row} for row in torch.randint(16, (48, 8))]
arguments = transformers.TrainingArguments("out", num_train_epochs=1, report_to=[], save_strategy="no", use_cpu=True)
trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data)
trainer.train()
trial.report(last=trainer.evaluate()["eval_loss"])
"""


def reported_by(source, use, *packages):
    Path("train.py").write_text(source)
    contender = {"use": use, "packages": list(packages), "command": "python train.py"}
    env = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "1"}
    (row,) = run_study(contender | {"env": env}, rounds=0, threads=1).analysis.rows
    assert row.result.status == "ok", row.result.reason
    return row.full[0].reported


def test_it_sends_the_names_that_the_harness_knows_a_direction_for():
    assert (set(metrics.QUALITY_WORDS), metrics.SPLIT_WORDS) == (figures.QUALITY_WORDS, figures.SPLIT_WORDS)
    for name in ("Loss/val", "val_sparse_categorical_accuracy", "loss_scale", "steps_to_accuracy", "eval_runtime"):
        assert figures.is_quality(name) == bool(metrics.spec_of(name).better)


@pytest.mark.slow
@pytest.mark.parametrize("use", ["keras-jax", "keras2"])
def test_keras_gives_its_last_epoch_and_a_later_evaluation(use):
    reported = reported_by(KERAS, use)
    assert (reported["val_loss"], reported["eval_loss"]) == pytest.approx((reported["last"], reported["evaluated"]))
    assert {"loss", "accuracy", "val_accuracy"} < set(reported)


@pytest.mark.slow
def test_trackers_give_their_last_finite_qualities_and_override_nothing():
    reported = reported_by(TRACKERS, "torch", "tensorboard", "wandb")
    named = {name: value for name, value in reported.items() if not name.startswith("layer")}
    assert named == {"val_loss": 1, "Accuracy/test": 0.5, "test.f1": 0.25, "wer": 2}
    assert len(reported) == 1 + figures.MOST_LOGGED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "environment", "name"),
    [(LIGHTNING, ["torch", "lightning"], "val_loss"), (TRAINER, ["transformers"], "eval_loss")],
    ids=["lightning", "trainer"],
)
def test_trainers_give_their_last_evaluation(source, environment, name):
    reported = reported_by(source, *environment)
    assert reported == {"last": reported["last"], name: reported["last"]}
