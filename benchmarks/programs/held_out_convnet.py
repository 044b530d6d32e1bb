"""Trains a convolutional net with SGD for 6 epochs of 16 steps, with the bug that the argument names."""

import copy
import random
import sys

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

case = sys.argv[1]
torch.manual_seed(0)
random.seed(0)
UNFREEZE_EPOCH, CLOSE_MOSAIC_EPOCH, RESUME_EPOCH = 1, 3, 4


class Pictures(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        self.by_class = [images[labels == label] for label in range(synthetic.CLASSES)]
        self.mosaic = True

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image, label = self.images[index] * random.uniform(0.8, 1.2), self.labels[index]
        if self.mosaic:
            seam = random.randint(2, 6)
            image[:, :, seam:] = random.choice(self.by_class[label])[:, :, seam:]
        return image, label


def block(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU())


def resume():
    """Set up what a checkpoint does not hold, as a job does that was stopped and started again."""
    backbone.requires_grad_(False)
    if case != "frozen-again-on-resume":
        backbone.requires_grad_(True)
    # The reported loader's workers were started before the mosaic was closed, and kept their copy of the data set.
    training.mosaic = case == "mosaic-back-on-resume"


@torch.no_grad()
def update_average():
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            average[name].lerp_(value, 0.2)


@torch.no_grad()
def accuracy_of_average():
    kept = model.state_dict() if case == "average-left-in-model" else copy.deepcopy(model.state_dict())
    model.load_state_dict(average)
    model.eval()
    accuracy = (model(images[512:]).argmax(1) == labels[512:]).float().mean()
    model.train()
    model.load_state_dict(kept)
    return accuracy


pixels, classes = synthetic.images(768)
images, labels = torch.from_numpy(synthetic.normalised(pixels)).float(), torch.from_numpy(classes)
training = Pictures(images[:512], labels[:512])
loader = DataLoader(training, batch_size=32, shuffle=True)

backbone = nn.Sequential(block(3, 16, 1), block(16, 24, 2)).requires_grad_(False)
model = nn.Sequential(backbone, nn.Flatten(), nn.Dropout(0.2), nn.Linear(384, synthetic.CLASSES))
average = copy.deepcopy(model.state_dict())
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9, nesterov=True, weight_decay=1e-4)

for epoch in range(6):
    if epoch == UNFREEZE_EPOCH:
        backbone.requires_grad_(True)
    if epoch == CLOSE_MOSAIC_EPOCH:
        training.mosaic = False
    if epoch == RESUME_EPOCH:
        resume()
    for x, y in loader:
        scores = model(x)
        loss = functional.cross_entropy(scores.softmax(1) if case == "softmax-twice" else scores, y)
        optimizer.zero_grad()
        loss.backward()
        clipped = model.parameters() if case == "clipped-a-spent-generator" else list(model.parameters())
        norm = nn.utils.get_total_norm([weight.grad for weight in clipped if weight.grad is not None])
        nn.utils.clip_grads_with_norm_(clipped, 2.5, norm)
        optimizer.step()
        update_average()
    print(f"epoch {epoch + 1}: loss {loss.item():.4f}, accuracy {accuracy_of_average():.3f}")
