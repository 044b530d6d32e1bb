gpu: GB300
gpus: 4
kubernetes: {machine: a4x-max}
# Experts exchange their tokens over NVLink, so every 16 nodes must share a rack.
topology:
  kueue.x-k8s.io/podset-required-topology: cloud.google.com/gce-topology-block
  kueue.x-k8s.io/podset-slice-required-topology: cloud.google.com/gce-topology-subblock
  kueue.x-k8s.io/podset-slice-size: "16"
