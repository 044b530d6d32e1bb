summary: Llama 3.1 70B in MaxText, on 256 H200s
workload: pretrain
model: llama-3.1-70b
framework: maxtext
machine: a3-ultra
image: us-central1-docker.pkg.dev/deeplearning-images/reproducibility/jax-maxtext-gpu:toolbox-maxtext-2025-01-10-A3U
launch: ../scripts/maxtext.sh
nodes: 32
needs: [jobset]
settings:
  steps: 50
  precision: fp8
  batch_size: 512
  sequence_length: 8192
  shard_devices: 64
  maxtext: /opt/maxtext
  xla_flags: >-
    --xla_gpu_enable_latency_hiding_scheduler=true --xla_gpu_enable_triton_gemm=false
    --xla_gpu_enable_pipelined_all_gather=true --xla_gpu_enable_pipelined_reduce_scatter=true
    --xla_gpu_enable_while_loop_double_buffering=true --xla_disable_hlo_passes=rematerialization
allowed: {model: [llama-3.1-8b, llama-3.1-70b, llama-3.1-405b], precision: [bf16, fp8]}
verified: {kubernetes: accepted}
