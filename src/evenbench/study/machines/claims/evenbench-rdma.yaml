# The eight RDMA devices of an A4X Max node.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: evenbench-rdma}
spec:
  spec:
    devices:
      requests: [{name: cards, exactly: {deviceClassName: mrdma.google.com, count: 8}}]
