set -f
[ "$NNODES" = 1 ] || { echo "This script serves from one node. TensorRT-LLM needs MPI for more." >&2 && exit 2; }
export TRTLLM_NO_USAGE_STATS=1
set -- --tp_size "${RECIPE_TENSOR_PARALLEL:-$RECIPE_DEVICES_PER_NODE}" --pp_size "${RECIPE_PIPELINE_PARALLEL:-1}"
[ -z "${RECIPE_EXPERT_PARALLEL:-}" ] || set -- "$@" --ep_size "$RECIPE_EXPERT_PARALLEL"
[ -z "$RECIPE_CONTEXT_TOKENS" ] || set -- "$@" --max_seq_len "$RECIPE_CONTEXT_TOKENS"
if [ -n "${RECIPE_ENGINE_CONFIG:-}" ]; then
  config=$(mktemp)
  printf '%s\n' "$RECIPE_ENGINE_CONFIG" >"$config"
  set -- "$@" --extra_llm_api_options "$config"
fi
exec trtllm-serve "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" --backend pytorch "$@" $RECIPE_OPTIONS
