gpu: GB200
gpus: 4
kubernetes: {machine: a4x}
topology: {kueue.x-k8s.io/podset-preferred-topology: kubernetes.io/hostname}
