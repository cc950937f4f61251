# Three machines. In a cluster the agent publishes these objects; `numafit topology -o yaml` prints your own.
# A cell is a NUMA node.

# Pin mode: its kubelet leaves the CPUs alone, so numafit picks them. Each cell has two L3 groups (AMD's CCX).
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: epyc}
spec:
  cells:
  - {id: 0, cpus: "0-7,16-23", memory: 64Gi}
  - {id: 1, cpus: "8-15,24-31", memory: 64Gi}
  cores: ["0,16", "1,17", "2,18", "3,19", "4,20", "5,21", "6,22", "7,23",
          "8,24", "9,25", "10,26", "11,27", "12,28", "13,29", "14,30", "15,31"]
  sockets: ["0-31"]
  l3: ["0-3,16-19", "4-7,20-23", "8-11,24-27", "12-15,28-31"]
  kubelet: {cpuManagerPolicy: none, reservedSystemCPUs: "0,16"}
---
# Pin mode, with both GPUs on cell 1. Pods that need no GPU are kept away from them.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: gpu}
spec:
  cells:
  - {id: 0, cpus: "0-7", memory: 48Gi}
  - {id: 1, cpus: "8-15", memory: 48Gi}
  sockets: ["0-15"]
  devices:
  - {resource: nvidia.com/gpu, id: GPU-0, cells: [1]}
  - {resource: nvidia.com/gpu, id: GPU-1, cells: [1]}
  kubelet: {cpuManagerPolicy: none, reservedSystemCPUs: "0"}
---
# Predict mode: its kubelet picks the CPUs, and numafit works out which ones before it binds a pod.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: xeon}
spec:
  cells:
  - {id: 0, cpus: "0-7", memory: 32Gi}
  - {id: 1, cpus: "8-15", memory: 32Gi}
  kubelet: {cpuManagerPolicy: static, topologyManagerPolicy: single-numa-node, reservedSystemCPUs: "0"}
