#!/bin/sh
# The first process of an enclosure. It gives the services their own cgroups, state folders and network.
set -eu
mount -t tmpfs cgroups /sys/fs/cgroup
for controller in $(cut -d: -f2 /proc/self/cgroup); do
  folder=/sys/fs/cgroup/${controller#name=}
  case $controller in name=*) controller=none,$controller ;; esac
  mkdir "$folder"
  mount -t cgroup -o "$controller" cgroup "$folder"
done
for folder in /run /var/lib /var/log; do mount -t tmpfs state $folder; done
# A kubelet sets these for the whole host. Here it writes to copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  cat /proc/sys/$setting >"/run/$(basename $setting)"
  mount --bind "/run/$(basename $setting)" /proc/sys/$setting
done
mount --make-rshared /
hostname node1
ip link set lo up
ip link add cni0 up type bridge
ip address add 10.88.0.1/24 dev cni0
echo ready
# Until the tests close the pipe, or die. The kernel then ends every process inside.
cat >/dev/null
