summary: Llama 3.1 70B in NeMo, on 256 H100s
workload: pretrain
model: llama-3.1-70b
framework: nemo
machine: a3-mega
image: nvcr.io/nvidia/nemo:25.07
launch: ../scripts/torchrun.sh
files: [../scripts/nemo_pretrain.py, ../scripts/step_log.py]
nodes: 32
needs: [jobset]
settings:
  script: nemo_pretrain.py
  steps: 50
  precision: bf16
  batch_size: 2048
  micro_batch_size: 1
  sequence_length: 8192
  tensor_parallel: 4
  pipeline_parallel: 4
  virtual_stages: 4
  context_parallel: 2
  expert_parallel: 1
  restarts: 0
allowed: {model: [llama-3.1-70b, llama-3.1-405b, mixtral-8x7b], precision: [bf16, fp8]}
verified: {kubernetes: accepted}
