# KubeVirt's dedicated CPUs need the kubelet's static CPU manager, so this recipe brings its own node.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: hypervisor}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 32Gi, hugepages: {1Gi: 4}}
  - {id: 1, cpus: 8-15, memory: 32Gi, hugepages: {1Gi: 16}}
  kubelet:
    cpuManagerPolicy: static
    memoryManagerPolicy: Static
    topologyManagerPolicy: single-numa-node
    topologyManagerScope: pod
    reservedSystemCPUs: "0"
    reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: guest}
spec:
  runStrategy: Always
  template:
    metadata:
      annotations: {numafit.io/policy: single-numa-node}
    spec:
      schedulerName: numafit
      domain:
        cpu: {cores: 4, dedicatedCpuPlacement: true}
        memory: {guest: 8Gi, hugepages: {pageSize: 1Gi}}
        devices: {}
