export SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION=0
exec python3 -m sglang.launch_server --model-path "$RECIPE_MODEL" --host "$RECIPE_HOST" --port "$RECIPE_PORT" \
  --dtype bfloat16 --tp-size "$RECIPE_DEVICES_PER_NODE" --context-length "$RECIPE_CONTEXT_TOKENS" \
  --sampling-defaults openai
