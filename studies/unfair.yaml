# What two well-known mistakes do to a ranking. Both are caught or marked, so the run exits with 1.
# The third, a mean loss in word2vec, is in word2vec.yaml.
workloads:
  - {name: mnist-mlp, epochs: 1, target: 0.9}
contenders:
  - torch
  - jax
  # A loss summed over a batch of 100, with the same decay, gives exactly these updates.
  - {name: jax-summed, use: jax, params: {lr: 0.6, weight_decay: 1.0e-6}}
  - {name: jax-bf16, use: jax, precision: bf16}
budget: 3m
full_rounds: 3
why: false
