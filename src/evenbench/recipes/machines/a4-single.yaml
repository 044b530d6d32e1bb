# One node needs no network plug-in, and so no privileges.
gpu: B200
gpus: 8
is_single: true
kubernetes:
  node_selector: {cloud.google.com/gke-accelerator: nvidia-b200}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  setup: export LD_LIBRARY_PATH="/usr/local/nvidia/lib64:$LD_LIBRARY_PATH"
