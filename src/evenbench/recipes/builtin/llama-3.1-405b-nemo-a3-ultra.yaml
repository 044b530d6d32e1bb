base: llama-3.1-70b-nemo-a3-mega
summary: Llama 3.1 405B in NeMo, on 576 H200s
model: llama-3.1-405b
machine: a3-ultra
nodes: 72
settings:
  steps: 20
  precision: fp8
  batch_size: 2016
  tensor_parallel: 8
  pipeline_parallel: 9
  virtual_stages: 14
  context_parallel: 1
verified: {kubernetes: accepted}
