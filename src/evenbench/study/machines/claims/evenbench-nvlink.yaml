# NVIDIA's DRA driver, 25.8 or newer, makes the claim's template from this. With no count, it serves jobs of any size.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata: {name: evenbench-nvlink}
spec:
  numNodes: 0
  channel: {resourceClaimTemplate: {name: evenbench-nvlink}}
