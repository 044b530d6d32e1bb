gpu: H100
gpus: 8
kubernetes: {machine: a3-mega}
topology: {kueue.x-k8s.io/podset-preferred-topology: kubernetes.io/hostname}
# Each release of the plug-in has its own daemon, and the older daemons take more flags.
plugins:
  v1.0.7:
    receiver:
      image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.13
      command: [bash, /fts/entrypoint_rxdm_container.sh, --num_hops=2, --num_nics=8, --uid=, --alsologtostderr]
  v1.0.8-1:
    install-plugin:
      command:
        - bash
        - -c
        - bash /scripts/container_entry.sh install --install-nccl --nccl-buildtype 223 && cp -r /var/lib/tcpxo/. /network
    receiver:
      image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.14
      command: [bash, /fts/entrypoint_rxdm_container.sh, --num_hops=2, --num_nics=8, --uid=, --alsologtostderr]
