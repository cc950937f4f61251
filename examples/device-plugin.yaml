# A default kubelet with two cells. Each has a PCIe switch with a NIC and two GPUs that share an NVLink.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: hgx}
spec:
  cells:
  - {id: 0, cpus: "0-15", memory: 128Gi}
  - {id: 1, cpus: "16-31", memory: 128Gi}
  pci:
  - {address: "0000:18:00.0", cell: 0, class: "0302", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:00.0"]}
  - {address: "0000:19:00.0", cell: 0, class: "0302", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:01.0"]}
  - {address: "0000:1a:00.0", cell: 0, class: "0207", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:02.0"]}
  - {address: "0000:9a:00.0", cell: 1, class: "0302", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:00.0"]}
  - {address: "0000:9b:00.0", cell: 1, class: "0302", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:01.0"]}
  - {address: "0000:9c:00.0", cell: 1, class: "0207", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:02.0"]}
  links:
  - {kind: nvlink, addresses: ["0000:18:00.0", "0000:19:00.0"]}
  - {kind: nvlink, addresses: ["0000:9a:00.0", "0000:9b:00.0"]}
  devices:
  - {resource: nvidia.com/gpu, id: GPU-0, cells: [0], address: "0000:18:00.0"}
  - {resource: nvidia.com/gpu, id: GPU-1, cells: [0], address: "0000:19:00.0"}
  - {resource: nvidia.com/gpu, id: GPU-2, cells: [1], address: "0000:9a:00.0"}
  - {resource: nvidia.com/gpu, id: GPU-3, cells: [1], address: "0000:9b:00.0"}
  kubelet: {reservedSystemCPUs: "0"}
status:
  pods:
    serve: {containers: {app: {cpus: "16-19", exclusive: true, devices: {nvidia.com/gpu: [GPU-3]}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: serve, uid: serve}
spec:
  nodeName: hgx
  containers:
  - {name: app, image: serve, resources: {limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: train
  annotations: {numafit.io/policy: single-numa-node}
spec:
  containers:
  - {name: app, image: train, resources: {limits: {cpu: 6, memory: 32Gi, nvidia.com/gpu: 1}}}
