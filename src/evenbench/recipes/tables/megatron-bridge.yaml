workload: pretrain
framework: megatron-bridge
launch: ../scripts/megatron-bridge.sh
needs: [jobset]
settings:
  steps: 30
  precision: bf16
  scaling: current
  micro_batch_size: 1
  sequence_length: 4096
  tensor_parallel: 1
  pipeline_parallel: 1
  virtual_stages: 1
  context_parallel: 1
  expert_parallel: 1
  expert_tensor_parallel: 1
  options: ""
  variables: ""
  repository: https://github.com/NVIDIA-NeMo/Megatron-Bridge
  megatron_core: submodule
allowed:
  model: [llama-3-8b, llama-3-70b, llama-3.1-405b, deepseek-v3, gpt-oss-120b, kimi-k2, qwen3-30b-a3b, qwen3-235b-a22b]
  precision: [bf16, fp8]
  scaling: [current, mx]
  megatron_core: [submodule, image]
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
differs: It pins no process to its GPU's cores, and sets only the main ones of NVIDIA's tuning variables.
