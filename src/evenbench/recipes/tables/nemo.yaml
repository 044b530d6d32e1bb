workload: pretrain
framework: nemo
image: nvcr.io/nvidia/nemo:25.07
launch: ../scripts/torchrun.sh
files: [../scripts/nemo_pretrain.py, ../scripts/step_log.py]
needs: [jobset]
settings:
  script: nemo_pretrain.py
  precision: bf16
  scaling: delayed
  gradients: bf16
  micro_batch_size: 1
  sequence_length: 8192
  tensor_parallel: 1
  pipeline_parallel: 1
  virtual_stages: 1
  context_parallel: 1
  expert_parallel: 1
  expert_capacity: 0
  tuned: false
  fsdp: false
  cuda_graphs: false
  restarts: 0
allowed:
  model: [gpt3-175b, llama-3-70b, llama-3.1-8b, llama-3.1-70b, llama-3.1-405b, mixtral-8x7b, nemotron-4-340b]
  precision: [bf16, fp8]
  scaling: [delayed, current]
  gradients: [bf16, fp32]
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
differs: It trains on made-up tokens of the model's real vocabulary, and pins no process to its GPU's cores.
