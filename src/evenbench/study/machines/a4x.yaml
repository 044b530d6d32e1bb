# GKE with NVLink between the nodes of a rack, which a claim opens, and NCCL's gIB plug-in between racks.
gpus: 4
setup: |
  source /usr/local/gib/scripts/set_nccl_env.sh
  export LD_LIBRARY_PATH="/usr/local/gib/lib64:/usr/local/nvidia/lib64:$LD_LIBRARY_PATH" GLOO_SOCKET_IFNAME=eth0
  export NCCL_SOCKET_IFNAME=eth0,eth1
node_selector: {cloud.google.com/gke-accelerator: nvidia-gb200}
tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: kubernetes.io/arch, value: arm64}]
pod:
  container:
    securityContext: {privileged: true}
    volumeMounts: [{name: network, mountPath: /usr/local/gib}]
    resources: {claims: [{name: nvlink}]}
  spec:
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    volumes: [{name: network, emptyDir: {}}]
    resourceClaims: [{name: nvlink, resourceClaimTemplateName: evenbench-nvlink}]
    initContainers:
      - name: install-plugin
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib-arm64:v1.1.0
        command: [sh, -c, /scripts/container_entry.sh install --install-nccl && cp -r /var/lib/gib/. /network]
        volumeMounts: [{name: network, mountPath: /network}]
