set -f
export VLLM_NO_USAGE_STATS=1 RAY_USAGE_STATS_ENABLED=0
set -- --tensor-parallel-size "${RECIPE_TENSOR_PARALLEL:-$RECIPE_DEVICES_PER_NODE}" \
  --pipeline-parallel-size "${RECIPE_PIPELINE_PARALLEL:-1}"
[ -z "$RECIPE_CONTEXT_TOKENS" ] || set -- "$@" --max-model-len "$RECIPE_CONTEXT_TOKENS"

# Before 0.11.1, vLLM spans nodes only through Ray.
if [ "$NNODES" -gt 1 ] && [ "${RECIPE_EXECUTOR:-}" = ray ]; then
  if [ "$NODE_RANK" -gt 0 ]; then
    until ray start --address="$MASTER_ADDR:$MASTER_PORT"; do sleep 5; done
    exec sleep infinity
  fi
  ray start --head --port="$MASTER_PORT"
  python3 -c "
import ray, time
ray.init('auto')
while sum(node['Alive'] for node in ray.nodes()) < $NNODES:
    time.sleep(5)"
  set -- "$@" --distributed-executor-backend ray
elif [ "$NNODES" -gt 1 ]; then
  set -- "$@" --nnodes "$NNODES" --node-rank "$NODE_RANK" --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT"
  [ "$NODE_RANK" = 0 ] || set -- "$@" --headless
fi
exec vllm serve "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" "$@" $RECIPE_OPTIONS
