export VLLM_NO_USAGE_STATS=1
exec vllm serve "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" --dtype bfloat16 \
  --tensor-parallel-size "$RECIPE_DEVICES_PER_NODE" --max-model-len "$RECIPE_CONTEXT_TOKENS" --generation-config vllm
