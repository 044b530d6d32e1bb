# One node needs no network plug-in, and so no privileges.
gpu: RTX PRO 6000 Server
gpus: 8
is_single: true
kubernetes:
  node_selector: {cloud.google.com/gke-accelerator: nvidia-rtx-pro-6000}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  setup: export LD_LIBRARY_PATH="/usr/local/nvidia/lib64:$LD_LIBRARY_PATH"
