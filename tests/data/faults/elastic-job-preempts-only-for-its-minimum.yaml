# Expected: one victim, for the job's minAvailable of 1; its other pods wait for free room.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: m}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 16Gi}
  - {id: 1, cpus: 8-15, memory: 16Gi}
  kubelet: {reservedSystemCPUs: '0,8'}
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
metadata: {name: old, namespace: default}
spec: {minMember: 1}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: 3500m, memory: 128Mi}
      limits: {cpu: 3500m, memory: 128Mi}
  priorityClassName: low
  schedulerName: volcano
  nodeName: m
metadata:
  name: old-0
  namespace: default
  annotations: {scheduling.k8s.io/group-name: old}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: 3500m, memory: 128Mi}
      limits: {cpu: 3500m, memory: 128Mi}
  priorityClassName: low
  schedulerName: volcano
  nodeName: m
metadata:
  name: old-1
  namespace: default
  annotations: {scheduling.k8s.io/group-name: old}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: 3500m, memory: 128Mi}
      limits: {cpu: 3500m, memory: 128Mi}
  priorityClassName: low
  schedulerName: volcano
  nodeName: m
metadata:
  name: old-2
  namespace: default
  annotations: {scheduling.k8s.io/group-name: old}
---
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: main
    image: x
    resources:
      requests: {cpu: 3500m, memory: 128Mi}
      limits: {cpu: 3500m, memory: 128Mi}
  priorityClassName: low
  schedulerName: volcano
  nodeName: m
metadata:
  name: old-3
  namespace: default
  annotations: {scheduling.k8s.io/group-name: old}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: new, namespace: default}
spec:
  tasks:
  - name: t
    replicas: 4
    template:
      spec:
        containers:
        - name: main
          image: x
          resources:
            requests: {cpu: 3500m, memory: 128Mi}
            limits: {cpu: 3500m, memory: 128Mi}
  minAvailable: 1
  priorityClassName: high
