gpu: H200
gpus: 8
kubernetes: {machine: a3-ultra}
topology: {kueue.x-k8s.io/podset-preferred-topology: kubernetes.io/hostname}
