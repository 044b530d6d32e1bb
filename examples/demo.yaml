# What `make demo` runs: one epoch of the MLP in three frameworks.
workloads:
  - {name: mnist-mlp, epochs: 1, target: 0.9, grade_every: 100}
contenders: [torch, jax, tensorflow]
interval: 3%
budget: 94s
why: false
