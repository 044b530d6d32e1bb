base: llama-3.1-70b-nemo-a3-mega
summary: Mixtral 8x7B in NeMo, on 256 H200s
model: mixtral-8x7b
machine: a3-ultra
settings:
  steps: 30
  batch_size: 1024
  micro_batch_size: 2
  sequence_length: 4096
  tensor_parallel: 1
  pipeline_parallel: 1
  virtual_stages: 1
  context_parallel: 1
  expert_parallel: 8
verified: {kubernetes: accepted}
