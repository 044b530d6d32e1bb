"""Trains a ReLU net with SGD and momentum for 6 epochs of 20 steps, rewritten in the way that the argument names."""

import sys

import synthetic
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, DistributedSampler

case = sys.argv[1]
BATCH = 64
SETTINGS = {"lr": 0.15, "momentum": 0.9, "weight_decay": 5e-4}
dtype = torch.float64 if case == "float64" else torch.float32
autocast_type = {"bf16-autocast": torch.bfloat16, "fp16-scaler": torch.float16}.get(case)
has_ranks = case in ("ddp", "ddp-sharded-optimiser")


def augmented(images):
    return images + 0.2 * torch.randn_like(images)


class Images(Dataset):
    def __init__(self, pixels, labels):
        self.images = pixels if case == "normalised-on-the-fly" else synthetic.normalised(pixels)
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.images[index]
        if case == "normalised-on-the-fly":
            image = synthetic.normalised(image)
        return augmented(image), self.labels[index]


def make_loader(training):
    if has_ranks:
        return DataLoader(training, BATCH // distributed.get_world_size(), sampler=DistributedSampler(training))
    workers = 2 if case in ("loader-workers", "persistent-workers") else 0
    persistent = case == "persistent-workers"
    return DataLoader(training, BATCH, shuffle=True, num_workers=workers, persistent_workers=persistent)


def batches(loader, epoch):
    if has_ranks:
        loader.sampler.set_epoch(epoch)
    if case == "one-tensor":
        return (loader.dataset[chosen] for chosen in torch.randperm(len(loader.dataset)).split(BATCH))
    return loader


def make_optimizers(net):
    tensors = list(net.parameters())
    if case == "two-optimisers":
        return [torch.optim.SGD(tensors[:2], **SETTINGS), torch.optim.SGD(tensors[2:], **SETTINGS)]
    if case == "optimiser-in-backward":
        return [stepping_in_backward(tensor) for tensor in tensors]
    if case == "ddp-sharded-optimiser":
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return [ZeroRedundancyOptimizer(tensors, torch.optim.SGD, **SETTINGS)]
    return [torch.optim.SGD(tensors, fused=case == "fused" or None, foreach=case == "foreach" or None, **SETTINGS)]


def stepping_in_backward(tensor):
    optimizer = torch.optim.SGD([tensor], **SETTINGS)

    def step(_):
        optimizer.step()
        optimizer.zero_grad()

    tensor.register_post_accumulate_grad_hook(step)
    return optimizer


def loss_of(x, y):
    with torch.autocast("cpu", autocast_type, enabled=autocast_type is not None):
        scores = model(x.to(dtype))
        if case == "written-out-loss":
            return (scores.logsumexp(1) - scores.gather(1, y[:, None])[:, 0]).mean()
        return functional.cross_entropy(scores, y)


def train_step(x, y):
    if case == "optimiser-in-backward":
        loss_of(x, y).backward()
        return
    for optimizer in optimizers:
        optimizer.zero_grad(set_to_none=case != "gradients-kept-as-zeros")
    parts = 4 if case == "accumulation" else 1
    for part in zip(x.chunk(parts), y.chunk(parts), strict=True):
        scaler.scale(loss_of(*part) / parts).backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()


torch.manual_seed(0)
in_place = case == "in-place-relu"
net = nn.Sequential(
    *(nn.Flatten(), nn.Linear(192, 384), nn.ReLU(in_place), nn.Dropout(0.2)),
    *(nn.Linear(384, 256), nn.ReLU(in_place), nn.Dropout(0.2)),
    *(nn.Linear(256, 256), nn.ReLU(in_place)),
    nn.Linear(256, synthetic.CLASSES),
).to(dtype)
model = net
if has_ranks:
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(net)
    torch.manual_seed(1 + distributed.get_rank())
elif case == "fx-graph":
    model = torch.fx.symbolic_trace(net)
elif case == "compile":
    model = torch.compile(net)

pixels, labels = map(torch.from_numpy, synthetic.images(1536))
loader = make_loader(Images(pixels[:1280], labels[:1280]))
held_out = synthetic.normalised(pixels[1280:]).to(dtype)
optimizers = make_optimizers(net)
schedules = [torch.optim.lr_scheduler.StepLR(optimizer, 4, gamma=0.1) for optimizer in optimizers]
scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=case == "fp16-scaler")

for epoch in range(6):
    net.train()
    for x, y in batches(loader, epoch):
        train_step(x, y)
    for schedule in schedules:
        schedule.step()
    if case == "evaluated-once" and epoch < 5:
        continue
    net.eval()
    with torch.no_grad():
        print(f"epoch {epoch + 1}: accuracy {(net(held_out).argmax(1) == labels[1280:]).float().mean():.3f}")
if has_ranks:
    distributed.destroy_process_group()
