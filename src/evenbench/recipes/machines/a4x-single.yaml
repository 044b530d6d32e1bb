# One node needs no network plug-in, and so no privileges.
gpu: GB200
gpus: 4
is_single: true
kubernetes:
  node_selector: {cloud.google.com/gke-accelerator: nvidia-gb200}
  tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: kubernetes.io/arch, value: arm64}]
  setup: export LD_LIBRARY_PATH="/usr/local/nvidia/lib64:$LD_LIBRARY_PATH"
