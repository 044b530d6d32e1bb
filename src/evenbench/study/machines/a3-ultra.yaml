# GKE with GPUDirect RDMA, through NCCL's gIB plug-in.
gpus: 8
setup: |
  source /usr/local/gib/scripts/set_nccl_env.sh
  export LD_LIBRARY_PATH="/usr/local/gib/lib64:/usr/local/nvidia/lib64:$LD_LIBRARY_PATH" GLOO_SOCKET_IFNAME=eth0
node_selector: {cloud.google.com/gke-accelerator: nvidia-h200-141gb}
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
pod:
  container:
    securityContext: {privileged: true}
    volumeMounts: [{name: network, mountPath: /usr/local/gib}]
  spec:
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    volumes: [{name: network, emptyDir: {}}]
    initContainers:
      - name: install-plugin
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib:v1.1.0
        command: [sh, -c, /scripts/container_entry.sh install --install-nccl && cp -r /var/lib/gib/. /network]
        volumeMounts: [{name: network, mountPath: /network}]
