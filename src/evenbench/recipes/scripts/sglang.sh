set -f
export SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION=0
for variable in ${RECIPE_VARIABLES:-}; do export "$variable"; done
[ -z "${RECIPE_PACKAGES:-}" ] || python3 -m pip install --quiet $RECIPE_PACKAGES
set -- --tp-size "${RECIPE_TENSOR_PARALLEL:-$RECIPE_DEVICES_PER_NODE}"
[ -z "$RECIPE_CONTEXT_TOKENS" ] || set -- "$@" --context-length "$RECIPE_CONTEXT_TOKENS"
[ "$NNODES" = 1 ] || set -- "$@" --nnodes "$NNODES" --node-rank "$NODE_RANK" --dist-init-addr "$MASTER_ADDR:$MASTER_PORT"
exec python3 -m sglang.launch_server --model-path "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" "$@" \
  $RECIPE_OPTIONS
