# One of Megatron-Bridge's own benchmarks, on made-up tokens. Its preset for the model, the GPU and the precision holds
# what is not set here. The presets change with each commit, so the recipe's commit stands in for the image's copy.
set -f
case $RECIPE_MODEL in
llama-3-8b) family=llama preset=llama3_8b ;;
llama-3-70b) family=llama preset=llama3_70b ;;
llama-3.1-405b) family=llama preset=llama31_405b ;;
deepseek-v3) family=deepseek preset=deepseek_v3 ;;
gpt-oss-120b) family=gpt_oss preset=gpt_oss_120b ;;
kimi-k2) family=kimi preset=kimi_k2 ;;
qwen3-30b-a3b) family=qwen preset=qwen3_30b_a3b ;;
qwen3-235b-a22b) family=qwen preset=qwen3_235b_a22b ;;
esac

# The settings that its own launcher would make for this GPU.
export CUDA_DEVICE_MAX_CONNECTIONS=32 NVLINK_DOMAIN_SIZE=8 USE_MNNVL=0 TORCH_NCCL_HIGH_PRIORITY=1 NCCL_NVLS_ENABLE=0
case ${RECIPE_GPU:-} in
H100 | H200)
  gpu=h100
  [ $((RECIPE_TENSOR_PARALLEL * RECIPE_CONTEXT_PARALLEL)) = 1 ] || CUDA_DEVICE_MAX_CONNECTIONS=1
  ;;
B200) gpu=b200 ;;
GB200) gpu=gb200 NVLINK_DOMAIN_SIZE=72 USE_MNNVL=1 ;;
GB300) gpu=gb300 NVLINK_DOMAIN_SIZE=72 USE_MNNVL=1 ;;
*) echo "Megatron-Bridge has presets for H100, H200, B200, GB200 and GB300. Make one the machine's gpu." >&2 && exit 2 ;;
esac
ranks=$((RECIPE_EXPERT_PARALLEL < NVLINK_DOMAIN_SIZE ? RECIPE_EXPERT_PARALLEL : NVLINK_DOMAIN_SIZE))
export NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN=$ranks
for variable in $RECIPE_VARIABLES; do export "$variable"; done

case $RECIPE_PRECISION-$RECIPE_SCALING in
fp8-current) dtype=fp8_cs ;;
fp8-mx) dtype=fp8_mx ;;
*) dtype=$RECIPE_PRECISION ;;
esac
set -- --gpu $gpu --num_gpus $((NNODES * RECIPE_DEVICES_PER_NODE)) --gpus_per_node "$RECIPE_DEVICES_PER_NODE" \
  --compute_dtype "$dtype" --max_steps "$RECIPE_STEPS" \
  --global_batch_size "$RECIPE_BATCH_SIZE" --micro_batch_size "$RECIPE_MICRO_BATCH_SIZE" \
  --tensor_model_parallel_size "$RECIPE_TENSOR_PARALLEL" --pipeline_model_parallel_size "$RECIPE_PIPELINE_PARALLEL" \
  --context_parallel_size "$RECIPE_CONTEXT_PARALLEL" --expert_model_parallel_size "$RECIPE_EXPERT_PARALLEL"
[ "$family" = llama ] || set -- "$@" --expert_tensor_parallel_size "$RECIPE_EXPERT_TENSOR_PARALLEL"
stages=$RECIPE_VIRTUAL_STAGES
[ "$stages" != 1 ] || stages=None
case $RECIPE_COMMIT in
v0.2.*) # It names a model in two parts, insists on Slurm's account and partition, and has no word for no stages.
  set -- "$@" --model_name $family --model_size "${preset#"$family"_}" --account none --partition none
  [ "$stages" = None ] || set -- "$@" --virtual_pipeline_model_parallel_size "$stages"
  ;;
*)
  set -- "$@" --model_family_name $family --model_recipe_name $preset --seq_length "$RECIPE_SEQUENCE_LENGTH" \
    --virtual_pipeline_model_parallel_size "$stages"
  ;;
esac

bridge=$(mktemp -d)
git clone --quiet --filter=blob:none --no-checkout -- "$RECIPE_REPOSITORY" "$bridge"
cd "$bridge"
git checkout --quiet "$RECIPE_COMMIT" --
[ "$RECIPE_MEGATRON_CORE" = image ] || git submodule --quiet update --init --depth=1
export PYTHONPATH="$bridge/src:$bridge/3rdparty/Megatron-LM${PYTHONPATH:+:$PYTHONPATH}"
exec python3 -m torch.distributed.run --nnodes="$NNODES" --node-rank="$NODE_RANK" \
  --nproc-per-node="$RECIPE_DEVICES_PER_NODE" --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" \
  scripts/performance/run_script.py "$@" $RECIPE_OPTIONS model.seq_length="$RECIPE_SEQUENCE_LENGTH" \
  train.manual_gc=true train.manual_gc_interval=100 dist.distributed_timeout_minutes=60
