# GKE with GPUDirect-TCPXO: an installer for NCCL's plug-in, and the daemon that receives into GPU memory.
# The two are released together. The plug-in brings NCCL 2.28.7, which must be no older than the image's own.
gpus: 8
setup: |
  export NCCL_LIB_DIR=/network/lib64 NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY=/dev/aperture_devices
  source /network/lib64/nccl-env-profile.sh
  export LD_LIBRARY_PATH="/network/lib64:/usr/local/nvidia/lib64:$LD_LIBRARY_PATH" GLOO_SOCKET_IFNAME=eth0
node_selector: {cloud.google.com/gke-accelerator: nvidia-h100-mega-80gb}
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
volumes: [{mount: /dev/aperture_devices, host_path: /dev/aperture_devices}]
pod:
  container:
    securityContext: {privileged: true}
    volumeMounts: [{name: network, mountPath: /network}]
  spec:
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    volumes:
      - {name: network, emptyDir: {}}
      - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia}}
      - {name: sys, hostPath: {path: /sys}}
      - {name: proc-sys, hostPath: {path: /proc/sys}}
    initContainers:
      - name: install-plugin
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.15
        command: [bash, -c, bash /scripts/container_entry.sh install --install-nccl && cp -r /var/lib/tcpxo/. /network]
        volumeMounts: [{name: network, mountPath: /network}]
      - name: receiver
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
        restartPolicy: Always
        command: [bash, /fts/entrypoint_rxdm_container.sh, --num_hops=2]
        env: [{name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}]
        securityContext: {privileged: true}
        volumeMounts:
          - {name: driver, mountPath: /usr/local/nvidia}
          - {name: sys, mountPath: /hostsysfs}
          - {name: proc-sys, mountPath: /hostprocsysfs}
