# Expected: g0 and g1 run on b0 and b1 and evict on-b0 and on-b1, as they do when the idle node a0 is removed.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata:
  name: a0
  labels: {rack: a}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 16Gi}
  - {id: 1, cpus: 8-15, memory: 16Gi}
  kubelet: {reservedSystemCPUs: '0,8'}
  devices:
  - resource: nvidia.com/gpu
    id: g0
    cells: [0]
  - resource: nvidia.com/gpu
    id: g1
    cells: [1]
---
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata:
  name: b0
  labels: {rack: b}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 16Gi}
  - {id: 1, cpus: 8-15, memory: 16Gi}
  kubelet: {reservedSystemCPUs: '0,8'}
  devices:
  - resource: nvidia.com/gpu
    id: g0
    cells: [0]
  - resource: nvidia.com/gpu
    id: g1
    cells: [1]
---
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata:
  name: b1
  labels: {rack: b}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 16Gi}
  - {id: 1, cpus: 8-15, memory: 16Gi}
  kubelet: {reservedSystemCPUs: '0,8'}
  devices:
  - resource: nvidia.com/gpu
    id: g0
    cells: [0]
  - resource: nvidia.com/gpu
    id: g1
    cells: [1]
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
      limits: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
  priority: 3
  nodeName: b0
metadata: {name: on-b0, namespace: default}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
      limits: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
  priority: 3
  nodeName: b1
metadata: {name: on-b1, namespace: default}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: g, namespace: default}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
      limits: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
  priority: 100
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: rack
        labelSelector:
          matchLabels: {app: g}
metadata:
  name: g0
  namespace: default
  annotations: {scheduling.k8s.io/group-name: g}
  labels: {app: g}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
      limits: {cpu: '1', memory: 128Mi, nvidia.com/gpu: '2'}
  priority: 100
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: rack
        labelSelector:
          matchLabels: {app: g}
metadata:
  name: g1
  namespace: default
  annotations: {scheduling.k8s.io/group-name: g}
  labels: {app: g}
