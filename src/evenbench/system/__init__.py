"""The machine: its hardware, its GPUs and its processes."""
