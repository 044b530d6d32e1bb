gpu: H200
gpus: 8
kubernetes: {machine: a3-ultra}
