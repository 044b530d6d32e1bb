exec python3 -m torch.distributed.run --nnodes="$NNODES" --node-rank="$NODE_RANK" \
  --nproc-per-node="$RECIPE_DEVICES_PER_NODE" --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" \
  --max-restarts="$RECIPE_RESTARTS" --tee=3 --log-dir="$(mktemp -d)" "$RECIPE_FOLDER/$RECIPE_SCRIPT"
