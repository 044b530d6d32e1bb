summary: A tiny Llama on two CPU nodes, launched as the NeMo recipes are
workload: pretrain
model: llama-tiny
framework: pytorch
image: huggingface/transformers-pytorch-gpu
use: torch
launch: ../scripts/torchrun.sh
files: [../scripts/tiny_pretrain.py, ../scripts/step_log.py]
nodes: 2
settings: {script: tiny_pretrain.py, steps: 60, precision: fp32, batch_size: 8, sequence_length: 64, restarts: 0}
allowed: {model: [llama-tiny], precision: [fp32]}
verified: {kubernetes: run, slurm: run}
