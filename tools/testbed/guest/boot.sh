#!/bin/bash
# Runs in the guest at every boot, from /testbed: network, hugepages, containerd, images, kubelet.
set -eu
trap 'touch /testbed/failed' ERR
. /testbed/options

modprobe -a virtio_net overlay bridge veth
sysctl -q net.core.bpf_jit_enable=0 || true  # patching kernel code is slow under emulation
link=$(basename /sys/bus/virtio/drivers/virtio_net/virtio*/net/*)
ip address add 10.213.0.2/24 dev "$link"
ip link set "$link" up
ip route add 10.96.0.1 via 10.213.0.1
[ -z "$share" ] || mount -t 9p -o trans=virtio,msize=262144 share /share
mount --mkdir -o noatime /dev/vdb /var/lib/containerd
for pages in /sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages; do
    echo "$hugepages" > "$pages" || true  # a node without memory cannot have any
done

mkdir -p /etc/cni/net.d /etc/containerd/hosts/{docker.io,10.213.0.1:5000}
# mirror.py stands in for Docker Hub. containerd ignores this file unless it has a host table.
cat > /etc/containerd/hosts/docker.io/hosts.toml <<TOML
server = "http://127.0.0.1:5000"
[host."http://127.0.0.1:5000"]
TOML
echo '[host."http://10.213.0.1:5000"]' > /etc/containerd/hosts/10.213.0.1:5000/hosts.toml
cat > /etc/cni/net.d/10-testbed.conflist <<JSON
{"cniVersion": "1.0.0", "name": "testbed", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.214.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
cat > /etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  cni.bin_dir = "/usr/lib/cni"
  registry.config_path = "/etc/containerd/hosts"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = $([ "$driver" = systemd ] && echo true || echo false)
[plugins."io.containerd.nri.v1.nri"]
  disable = $([ "$nri" = on ] && echo false || echo true)
  # The defaults, 5 s and 2 s, are too short under emulation.
  plugin_registration_timeout = "60s"
  plugin_request_timeout = "30s"
  default_validator.enable = true  # containerd 1 has none, and ignores this
TOML
{ cat /testbed/kubelet.yaml; echo "cgroupDriver: $driver"; } > /etc/kubelet.yaml

# Go programs would spin on every emulated CPU, and logging to files costs less than the journal.
mkdir -p /etc/systemd/system/containerd.service.d
cat > /etc/systemd/system/containerd.service.d/testbed.conf <<UNIT
[Service]
Environment=GOMAXPROCS=2 GOGC=400
StandardOutput=append:/var/log/containerd.log
TimeoutStartSec=600
UNIT
cat > /etc/systemd/system/kubelet.service <<UNIT
[Service]
Environment=GOMAXPROCS=2 GOGC=400
StandardOutput=append:/var/log/kubelet.log
Restart=always
RestartSec=5
ExecStart=/usr/local/bin/kubelet --kubeconfig /testbed/node.kubeconfig --node-ip 10.213.0.2 \
    --housekeeping-interval 5m --config /etc/kubelet.yaml --config-dir /testbed/kubelet.d
UNIT
systemctl daemon-reload
systemctl start containerd
ctr --namespace k8s.io images import /var/lib/images.tar
systemctl start kubelet
systemd-run --quiet --unit mirror python3 /testbed/mirror.py
touch /testbed/booted
