# One model with dropout, shuffling and Adam, written separately in PyTorch and in Flax.
params: {epochs: 4, batch_size: 128, lr: 1e-3, dropout: 0.2}
contenders:
  - {name: pytorch, use: torch, command: python train_torch.py}
  - {name: flax, use: jax, packages: [flax==0.12.8], command: python train_flax.py}
budget: 5m
