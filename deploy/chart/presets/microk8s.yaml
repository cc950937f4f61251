# MicroK8s, from its classic snap.
agent:
  paths:
    kubelet: /var/snap/microk8s/common/var/lib/kubelet
