workload: pretrain
framework: maxtext
launch: ../scripts/maxtext.sh
nodes: 32
needs: [jobset]
settings:
  steps: 15
  precision: fp8
  sequence_length: 8192
  remat_policy: full
  maxtext: /opt/maxtext
  combine_bytes: 2147483648
  xla_flags: >-
    --xla_disable_hlo_passes=rematerialization --xla_gpu_enable_triton_gemm=false
    --xla_gpu_enable_latency_hiding_scheduler=true --xla_gpu_enable_while_loop_double_buffering=true
    --xla_gpu_enable_pipelined_all_gather=true --xla_gpu_enable_all_gather_combine_by_dim=false
    --xla_gpu_enable_pipelined_reduce_scatter=true --xla_gpu_enable_reduce_scatter_combine_by_dim=false
    --xla_gpu_enable_pipelined_all_reduce=true
allowed: {model: [llama-3.1-8b, llama-3.1-70b, llama-3.1-405b], precision: [bf16, fp8]}
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
