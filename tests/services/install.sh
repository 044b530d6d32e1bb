#!/bin/sh
# Installs the Debian packages that the slow tests of sites, images and nets need. Elsewhere those tests skip.
set -eu
packages="busybox-static containerd containernetworking-plugins dataset-fashion-mnist dnsmasq-base iproute2 iptables
  openssh-client openssh-server podman runc slurm-client slurmctld slurmd tcsh"
[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || exit 0
dpkg -s $packages >/dev/null 2>&1 && exit 0
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
