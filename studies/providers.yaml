# Which provider trains the MNIST nets fastest, and which cheapest? Each instance has 8 x86 vCPUs of its own.
#   evenbench run studies/providers.yaml --dry-run    # prices and tasks; rents nothing
#   evenbench run studies/providers.yaml              # shows the caps, and asks. --site NAME picks some
#   evenbench report RUN --rank-by cost
# AWS, GCP and IBM are rented through SkyPilot: pip install '.[skypilot]' 'skypilot[aws,gcp,ibm]' && sky check
# SkyPilot has no Hetzner. Create that server with Ubuntu 24.04, call it `hetzner` in your ssh config, and delete it afterwards.
workloads: [mnist-mlp, mnist-lenet]
contenders: [torch, jax, tensorflow]
sites:
  - {name: aws, kind: skypilot, cloud: aws, instance: c7i.2xlarge, region: us-east-2, disk: 50GB, max_usd: 2}  # 16 GiB; the others have 32
  - {name: gcp, kind: skypilot, cloud: gcp, instance: n2-standard-8, region: us-central1, disk: 50GB, max_usd: 2}
  - {name: ibm, kind: skypilot, cloud: ibm, instance: bx2-8x32, region: us-south, max_usd: 2}
  - {name: hetzner, kind: ssh, cloud: hetzner, instance: ccx33}
