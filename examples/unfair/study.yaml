# A comparison that looks fair and is not. evenbench names the mistake, ranks nothing on it, and exits with 1.
workloads:
  - {name: mnist-mlp, steps: 100, target: null}
contenders:
  - torch
  - {name: mine, use: jax, command: python train.py}
rounds: 1
