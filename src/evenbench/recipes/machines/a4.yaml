gpu: B200
gpus: 8
kubernetes: {machine: a4}
topology: {kueue.x-k8s.io/podset-preferred-topology: kubernetes.io/hostname}
