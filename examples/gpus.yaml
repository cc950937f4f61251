# A server with a PCIe switch in each cell, and two GPUs and a NIC under each switch. The values are made up.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: server}
spec:
  cells:
  - {id: 0, cpus: "0-7,16-23", memory: 128Gi}
  - {id: 1, cpus: "8-15,24-31", memory: 128Gi}
  cores: ["0,16", "1,17", "2,18", "3,19", "4,20", "5,21", "6,22", "7,23",
          "8,24", "9,25", "10,26", "11,27", "12,28", "13,29", "14,30", "15,31"]
  sockets: ["0-31"]
  kubelet: {reservedSystemCPUs: "0,16"}
  pci:
  - {address: "0000:18:00.0", cell: 0, class: "0302", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:00.0"]}
  - {address: "0000:19:00.0", cell: 0, class: "0302", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:01.0"]}
  - {address: "0000:1a:00.0", cell: 0, class: "0207", path: ["pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:02.0"]}
  - {address: "0000:9a:00.0", cell: 1, class: "0302", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:00.0"]}
  - {address: "0000:9b:00.0", cell: 1, class: "0302", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:01.0"]}
  - {address: "0000:9c:00.0", cell: 1, class: "0207", path: ["pci0000:97", "0000:97:01.0", "0000:98:00.0", "0000:99:02.0"]}
---
# In a cluster, the drivers publish these four objects. Here the first GPU and the first NIC are in different cells.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com'"}}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: dra.net}
spec:
  selectors: [{cel: {expression: "device.driver == 'dra.net'"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: server-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: server
  pool: {name: server, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, attributes: {resource.kubernetes.io/pciBusID: {string: "0000:18:00.0"}}}
  - {name: gpu-1, attributes: {resource.kubernetes.io/pciBusID: {string: "0000:19:00.0"}}}
  - {name: gpu-2, attributes: {resource.kubernetes.io/pciBusID: {string: "0000:9a:00.0"}}}
  - {name: gpu-3, attributes: {resource.kubernetes.io/pciBusID: {string: "0000:9b:00.0"}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: server-nics}
spec:
  driver: dra.net
  nodeName: server
  pool: {name: server, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: ib-0, attributes: {dra.net/pciAddress: {string: "0000:9c:00.0"}}}
  - {name: ib-1, attributes: {dra.net/pciAddress: {string: "0000:1a:00.0"}}}
---
# The claim asks for a GPU and a NIC, and says nothing of where they are.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-and-nic}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: nic, exactly: {deviceClassName: dra.net}}
---
apiVersion: v1
kind: Pod
metadata:
  name: llm
  annotations: {numafit.io/policy: single-numa-node}
spec:
  schedulerName: numafit
  resourceClaims: [{name: accel, resourceClaimTemplateName: gpu-and-nic}]
  containers:
  - name: torch
    image: trainer
    resources:
      limits: {cpu: 8, memory: 64Gi}
      claims: [{name: accel}]
