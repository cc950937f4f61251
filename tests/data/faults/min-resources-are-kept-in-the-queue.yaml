# Expected: only a-driver is placed, since its group's minResources take the whole queue.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: m}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 16Gi}
  - {id: 1, cpus: 8-15, memory: 16Gi}
  kubelet: {reservedSystemCPUs: '0,8'}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: etl}
spec:
  parent: root
  capability: {cpu: '5'}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: a, namespace: default}
spec:
  minMember: 1
  queue: etl
  minResources: {cpu: '5'}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: b, namespace: default}
spec:
  minMember: 1
  queue: etl
  minResources: {cpu: '5'}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi}
      limits: {cpu: '1', memory: 128Mi}
  schedulerName: volcano
metadata:
  name: a-driver
  namespace: default
  annotations: {scheduling.k8s.io/group-name: a}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '1', memory: 128Mi}
      limits: {cpu: '1', memory: 128Mi}
  schedulerName: volcano
metadata:
  name: b-driver
  namespace: default
  annotations: {scheduling.k8s.io/group-name: b}
