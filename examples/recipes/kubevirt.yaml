# KubeVirt's dedicated CPUs need the kubelet's static CPU manager, so this recipe brings its own node.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata:
  name: hypervisor
  labels: {kubevirt.io/schedulable: "true", cpumanager: "true"}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 32Gi, hugepages: {1Gi: 4}}
  - {id: 1, cpus: 8-15, memory: 32Gi, hugepages: {1Gi: 16}}
  kubelet:
    cpuManagerPolicy: static
    memoryManagerPolicy: Static
    topologyManagerPolicy: single-numa-node
    reservedSystemCPUs: "0"
    reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
---
# The launcher pod of a virtual machine with 4 dedicated CPUs and 8Gi in hugepages, reduced to what bears on placement.
apiVersion: v1
kind: Pod
metadata:
  name: virt-launcher-vm
  annotations: {numafit.io/policy: single-numa-node}
spec:
  schedulerName: numafit
  nodeSelector: {kubevirt.io/schedulable: "true", cpumanager: "true"}
  containers:
  - name: compute
    image: virt-launcher
    resources:
      limits: {cpu: 4, memory: 400Mi, hugepages-1Gi: 8Gi}
