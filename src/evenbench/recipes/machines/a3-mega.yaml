gpu: H100
gpus: 8
kubernetes: {machine: a3-mega}
