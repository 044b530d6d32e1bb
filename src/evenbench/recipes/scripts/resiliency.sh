# With its supervisor, the library restarts the whole JobSet and can swap a node. Without, it restarts the workers.
set -- --max-restarts="$RECIPE_RESTARTS"
if [ "$RECIPE_SUPERVISOR" = true ]; then
  set -- --use-supervisor --max-restarts=0 --max-workload-restarts=0 --host-daemon-port=60010 \
    --workload-name="${RECIPE_JOBSET:?is set only in a rendered JobSet}" --job-name=n --container-name=evenbench
fi
cd /workspace
export PYTHONPATH="/workspace${PYTHONPATH:+:$PYTHONPATH}"
exec python3 resiliency/launcher.py "$@" --nnodes="$NNODES" --node_rank="$NODE_RANK" --rdzv_id="$RECIPE_JOB" \
  --nproc-per-node="$RECIPE_DEVICES_PER_NODE" --master_addr="$MASTER_ADDR" --master_port="$MASTER_PORT" \
  --ft-param-initial_rank_heartbeat_timeout="$RECIPE_HEARTBEAT_S" \
  --ft-param-rank_heartbeat_timeout="$RECIPE_HEARTBEAT_S" "$RECIPE_FOLDER/$RECIPE_SCRIPT"
