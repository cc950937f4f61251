# k0s, with its default --data-dir.
agent:
  paths:
    kubelet: /var/lib/k0s/kubelet
