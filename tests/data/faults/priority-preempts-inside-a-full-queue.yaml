# Expected: rush-t-0 evicts slow, which has a lower priority and fills the same queue.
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
metadata: {name: team}
spec:
  parent: root
  capability: {cpu: '6'}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: low}
value: 1
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 100
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: slow, namespace: default}
spec: {minMember: 1, queue: team}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: '6', memory: 128Mi}
      limits: {cpu: '6', memory: 128Mi}
  priorityClassName: low
  schedulerName: volcano
  nodeName: m
metadata:
  name: slow
  namespace: default
  annotations: {scheduling.k8s.io/group-name: slow}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: rush, namespace: default}
spec:
  tasks:
  - name: t
    replicas: 1
    template:
      spec:
        containers:
        - name: main
          image: x
          resources:
            requests: {cpu: '4', memory: 128Mi}
            limits: {cpu: '4', memory: 128Mi}
  queue: team
  priorityClassName: high
