# k3s keeps its own files under /var/lib/rancher, but leaves the kubelet's and the NRI socket in the usual places.
agent:
  paths:
    kubelet: /var/lib/kubelet
