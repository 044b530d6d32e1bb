# Its usual entry point first asks the package index for a newer version.
exec python3 -c "from transformers.cli.transformers import app; app()" serve "$RECIPE_MODEL" \
  --host "$RECIPE_HOST" --port "$RECIPE_PORT" --device cpu --dtype float32
