"""A whole cluster of one node, inside the namespaces that run.sh made."""

import json
import os
import shutil
from pathlib import Path

import pytest

from config.servers import Server
from tests.cluster.control_plane import ControlPlane, binary, run
from tests.e2e.installation import eventually

NODE, PODS, VOLUMES = "10.200.0.1", "10.244.0.0/24", 8

CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:test"
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{home}/cni" }}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "protectKernelDefaults": True,
    "clusterDNS": [NODE],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
}
# A stand-in for a network plugin that enforces the chart's policies: only gateways and workers get through to Temporal.
FENCE = """
table ip fence {
    set trusted { type ipv4_addr; }
    chain forward { type filter hook forward priority -1; tcp dport 7233 ip saddr != @trusted drop; }
}
"""
TRUST = """
"$0" --kubeconfig "$1" get pods --watch --selector 'app.kubernetes.io/component in (gateway, worker)' \
    --output 'jsonpath={.status.podIP}{"\\n"}' | while read -r ip; do
    [ -z "$ip" ] || nft add element ip fence trusted "{ $ip }"
done
"""


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    home = tmp_path_factory.mktemp("node")
    with ControlPlane(home, NODE, ["--kubelet-preferred-address-types=InternalIP"]) as plane:
        start_node(plane, home)
        run("nft", "-f", "-", stdin=FENCE)
        plane.enter_context(Server("fence", ["sh", "-c", TRUST, binary("kubectl"), plane.admin], home / "fence.log"))
        plane.install("temporal.bundled.enabled=true")
        yield plane
        for name in plane.get("pods", "--field-selector=status.phase=Running"):
            (home / f"{name}.log").write_text(plane.kubectl("logs", name))


def start_node(plane, home):
    admin = f"--kubeconfig={plane.admin}"
    (home / "cni").mkdir()
    (home / "cni" / "pods.conflist").write_text(json.dumps(NETWORK))
    (home / "containerd.toml").write_text(CONTAINERD.format(home=home))
    (home / "kubelet.json").write_text(json.dumps(KUBELET))
    (home / "Corefile").write_text(
        f". {{\n bind {NODE}\n kubernetes cluster.local {{\n kubeconfig {plane.admin}\n }}\n}}"
    )

    command = [shutil.which("containerd"), f"--config={home}/containerd.toml"]
    containerd = plane.enter_context(Server("containerd", command, home / "containerd.log"))
    containerd.wait_until(Path("/run/containerd/containerd.sock").exists)
    for image in Path(os.environ["TATARA_TEST_IMAGES"]).glob("*.image"):
        run("ctr", "--namespace=k8s.io", "images", "import", image)

    alone = ("--leader-elect=false", "--secure-port=0")
    plane.serve("kube-controller-manager", admin, *alone, f"--root-ca-file={plane.authority}")
    plane.serve("kube-scheduler", admin, *alone)
    plane.serve("kubelet", admin, f"--config={home}/kubelet.json", f"--node-ip={NODE}", "--hostname-override=node")
    conntrack = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")  # 0 leaves each as it is.
    plane.serve("kube-proxy", admin, "--hostname-override=node", *(f"--conntrack-{name}=0" for name in conntrack))
    plane.serve("coredns", "-conf", f"{home}/Corefile")
    plane.apply(*(volume(Path(f"/var/lib/volumes/{number}")) for number in range(VOLUMES)))
    eventually(lambda: " Ready" in plane.kubectl("get", "nodes"), seconds=60)


def volume(path):
    """Root's own, as a new disk is: a pod can write to it only through its `fsGroup`."""
    path.mkdir(parents=True)
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}]}
    spec = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"disk-{path.name}"}, "spec": spec}
