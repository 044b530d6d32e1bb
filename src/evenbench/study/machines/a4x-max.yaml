# GKE, where NVLink and the RDMA cards come by claims. No image installs gIB here, so each pod installs its packages.
gpus: 4
setup: |
  add_packages_of() {
    curl -fsSL "$2" -o "/usr/share/keyrings/$1.asc" &&
      echo "deb [signed-by=/usr/share/keyrings/$1.asc] $3" >"/etc/apt/sources.list.d/$1.list"
  }
  doca=https://linux.mellanox.com/public/repo/doca google=https://packages.cloud.google.com/apt
  install="apt-get install -y --allow-downgrades --allow-change-held-packages -o Dpkg::Options::=--force-overwrite"
  apt-get update && $install curl &&
    add_packages_of doca $doca/GPG-KEY-Mellanox.pub "$doca/3.1.0/ubuntu22.04/arm64-sbsa/ ./" &&
    add_packages_of gib $google/doc/apt-key.gpg "$google gpudirect-gib-apt main" && apt-get update &&
    { $install doca-ofed-userspace || $install --fix-broken; } &&
    $install --only-upgrade libnccl2 libnccl-dev && $install nccl-gib-plugins || exit
  export LD_LIBRARY_PATH="/usr/lib/aarch64-linux-gnu:/usr/local/nccl-plugin/lib64:/usr/local/nvidia/lib64:$LD_LIBRARY_PATH"
  export GLOO_SOCKET_IFNAME=eth0
node_selector: {cloud.google.com/gke-accelerator: nvidia-gb300}
tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: kubernetes.io/arch, value: arm64}]
volumes: [{mount: /usr/local/nvidia, host_path: /home/kubernetes/bin/nvidia}]
pod:
  container:
    securityContext: {privileged: true}
    resources: {claims: [{name: nvlink}, {name: rdma}]}
  spec:
    hostIPC: true
    resourceClaims:
      - {name: nvlink, resourceClaimTemplateName: evenbench-nvlink}
      - {name: rdma, resourceClaimTemplateName: evenbench-rdma}
