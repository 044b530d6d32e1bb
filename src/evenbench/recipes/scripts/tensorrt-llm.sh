export TRTLLM_NO_USAGE_STATS=1
exec trtllm-serve "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" --backend pytorch \
  --tp_size "$RECIPE_DEVICES_PER_NODE" --max_seq_len "$RECIPE_CONTEXT_TOKENS"
