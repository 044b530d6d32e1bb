import json
import os
import secrets
import shutil
import subprocess
import threading
from contextlib import contextmanager

from services import await_success, enclosure, installed, require, sh
from services.images import BASE

PACKAGES = [f"conda:kubernetes-{part}=1.34" for part in ("server", "node", "client")] + ["conda:etcd=3.4"]
JOBSET = "sigs.k8s.io/jobset@v0.9.1"
ADDRESS = "10.88.0.1"
CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{image}"
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "{folder}/cni"
"""


def _write_settings(folder):
    token = secrets.token_hex(16)
    server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    documents = {
        "kubeconfig": {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        },
        "kubelet.json": {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "volumePluginDir": f"{folder}/plugins",
        },
        "cni/bridge.conf": {
            "cniVersion": "0.4.0",
            "name": "pods",
            "type": "bridge",
            "bridge": "cni0",
            "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"},
        },
    }
    for name in ("cni", "hosts"):
        (folder / name).mkdir()
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    (folder / "tokens").write_text(f"{token},test,1,system:masters\n")
    (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder, image=BASE))
    sh("openssl", "genrsa", "-out", folder / "accounts.key", "2048")


def _publish_names(endpoints, hosts):
    """Do the part of cluster DNS that a headless Service needs."""
    for line in endpoints:
        service, _, subsets = line.strip().partition(" ")
        addresses = (address for subset in json.loads(subsets or "[]") for address in subset.get("addresses", []))
        named = ((address.get("hostname"), address["ip"]) for address in addresses)
        (hosts / service).write_text(
            "".join(f"{ip} {name}.{service}.default.svc.cluster.local\n" for name, ip in named)
        )


def helm():
    return installed("conda:kubernetes-helm=4").conda / "bin/helm"


@contextmanager
def jobset_kind():
    """JobSet's own definition, with no controller. It comes in its Go module."""
    go = shutil.which("go") or installed("conda:go-nocgo").conda / "bin/go"
    module = json.loads(sh(go, "mod", "download", "-json", JOBSET, env=os.environ | {"GOTOOLCHAIN": "local"}))
    definition = f"--filename={module['Dir']}/config/components/crd/bases/jobset.x-k8s.io_jobsets.yaml"
    sh("kubectl", "create", definition)
    try:
        # It fails at once while the definition has no conditions.
        await_success("kubectl", "wait", definition, "--for=condition=Established")
        yield
    finally:
        sh("kubectl", "delete", definition)


@contextmanager
def kubernetes(podman_variables):
    """Yield the folder of its kubectl. It has one node, with no network, and the base image."""
    require("containerd", "ctr", "dnsmasq", "iptables")
    programs = installed(*PACKAGES).conda / "bin"
    with enclosure() as cluster:
        folder = cluster.folder
        start = cluster.start
        _write_settings(folder)
        cluster.add_client(programs / "kubectl", f"KUBECONFIG={folder}/kubeconfig")
        kubectl = folder / "bin/kubectl"
        key = folder / "accounts.key"
        config = f"--kubeconfig={folder}/kubeconfig"
        start(programs / "etcd", f"--data-dir={folder}/etcd")
        start(shutil.which("containerd"), f"--config={folder}/containerd.toml")
        names = [f"--hostsdir={folder}/hosts", "--local=/#/", "--no-resolv", "--user=root"]
        start(shutil.which("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", *names)
        start(
            programs / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}/certs", f"--advertise-address={ADDRESS}"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC", "--service-account-issuer=test"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--allow-privileged",  # As on GKE.
            *("--service-cluster-ip-range=10.96.0.0/24", "--kubelet-preferred-address-types=InternalIP"),
        )
        sh("podman", "save", "--output", folder / "base.tar", BASE, env=os.environ | podman_variables)
        await_success(*cluster.inside("ctr", "--namespace=k8s.io", "images", "import", folder / "base.tar"))
        await_success(kubectl, "get", "--raw=/readyz")
        alone = config, "--leader-elect=false", "--secure-port=0"
        start(programs / "kube-scheduler", *alone)
        start(programs / "kube-controller-manager", *alone, f"--root-ca-file={folder}/certs/apiserver.crt")
        start(
            programs / "kubelet",
            config,
            f"--config={folder}/kubelet.json",
            f"--root-dir={folder}/kubelet",
            f"--node-ip={ADDRESS}",
        )
        await_success(kubectl, "wait", "node/node1", "--for=condition=Ready")
        await_success(kubectl, "get", "serviceaccount/default", "configmap/kube-root-ca.crt")
        form = '{.metadata.name} {.subsets}{"\\n"}'
        watch = [kubectl, "get", "endpoints", "--watch", f"--output=jsonpath={form}"]
        with subprocess.Popen(watch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as watcher:
            threading.Thread(target=_publish_names, args=[watcher.stdout, folder / "hosts"], daemon=True).start()
            try:
                yield folder / "bin"
            finally:
                watcher.kill()
