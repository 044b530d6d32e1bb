until JAX_COORDINATOR_IP=$(getent ahostsv4 "$MASTER_ADDR" | head -n 1 | cut -d ' ' -f 1) && [ -n "$JAX_COORDINATOR_IP" ]; do
  sleep 2
done
export JAX_COORDINATOR_IP JAX_COORDINATOR_PORT="$MASTER_PORT"
export XLA_FLAGS="--xla_gpu_all_reduce_combine_threshold_bytes=$RECIPE_COMBINE_BYTES \
--xla_gpu_all_gather_combine_threshold_bytes=$RECIPE_COMBINE_BYTES \
--xla_gpu_reduce_scatter_combine_threshold_bytes=$RECIPE_SCATTER_BYTES $RECIPE_XLA_FLAGS $RECIPE_MORE_XLA_FLAGS"
export JAX_ENABLE_PGLE=false XLA_PYTHON_CLIENT_MEM_FRACTION=0.98 CUDA_DEVICE_MAX_CONNECTIONS=1 NVTE_FUSED_ATTN=1
quantization=
[ "$RECIPE_PRECISION" != fp8 ] || quantization=fp8
group=$((RECIPE_SHARD_DEVICES / RECIPE_DEVICES_PER_NODE))
cd "$RECIPE_MAXTEXT"
exec python3 MaxText/train.py MaxText/configs/base.yml run_name="$RECIPE_JOB" base_output_directory="$(mktemp -d)" \
  hardware=gpu model_name="llama${RECIPE_MODEL#llama-}" steps="$RECIPE_STEPS" dataset_type=synthetic \
  per_device_batch_size=$((RECIPE_BATCH_SIZE / NNODES / RECIPE_DEVICES_PER_NODE)) \
  max_target_length="$RECIPE_SEQUENCE_LENGTH" quantization="$quantization" attention=cudnn_flash_te \
  ici_fsdp_parallelism="$RECIPE_DEVICES_PER_NODE" dcn_fsdp_parallelism=$group dcn_data_parallelism=$((NNODES / group)) \
  remat_policy="$RECIPE_REMAT_POLICY" use_iota_embed=true logits_dot_in_fp32=false \
  enable_checkpointing=false enable_goodput_recording=false monitor_goodput=false
