# An evenbench study. See what it would do: evenbench run THIS_FILE --dry-run

# What is computed. `evenbench list` shows the workloads and their settings.
workloads:
  - {name: mnist-mlp, epochs: 1, target: 0.9}
  # A list sweeps a setting:
  # - {name: mnist-lenet, epochs: 1, batch_size: [100, 1000]}
  # Your own net runs on every framework. The file holds x_train, y_train, x_test and y_test.
  # - {name: my-net, data: my-data.npz, layers: [{dense: 64}, relu, {dense: 10}]}

# Who computes it. The first is the baseline.
contenders:
  - torch
  - jax
  # - {name: torch-bf16, use: torch, precision: bf16}
  # - {name: torch-old, use: torch, packages: [torch==2.9.1]}
  # - {name: installed, use: torch, python: .venv/bin/python}
  # Your own script, in JAX's environment. Leave `workloads` out if it brings its own data.
  # - {name: mine, use: jax, command: python train.py, files: [train.py]}

# Rounds go on until every verdict is clear, or this time is spent.
budget: 5m
# price: 0.26        # US dollars an hour, or an instance such as aws/g5.xlarge
# device: auto       # or cpu, cuda, mps
# precision: fp32    # or tf32, bf16, fp16
# full_rounds: 3     # repeats the whole training, for intervals on accuracy and memory
