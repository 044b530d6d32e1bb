"""Two trainings of 2 epochs of 6 steps, of 2 batches each, which log, evaluate and save in mid-epoch."""

import torch
from made_up_time import chore, step
from transformers import Trainer, TrainerCallback, TrainingArguments

from evenbench.callbacks.transformers import TrialCallback


class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


class Chores(TrainerCallback):
    on_epoch_begin = on_log = on_prediction_step = on_evaluate = on_save = on_train_end = chore


def collate(rows):
    step()  # Loading a batch is step time.
    return torch.utils.data.default_collate(rows)


rows = [{"x": torch.ones(3), "labels": torch.ones(3)}] * 24
for saving in ({"save_steps": 4}, {"save_strategy": "best", "metric_for_best_model": "loss"}):
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    args = TrainingArguments("out", logging_steps=1, eval_strategy="steps", eval_steps=2, **sizes, **saving)
    Trainer(Model(3, 3), args, collate, rows, rows[:2], callbacks=[Chores(), TrialCallback()]).train()
