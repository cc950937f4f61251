# Expected: only one-t-0 is placed, since both queues share their parent's 4 CPUs.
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
metadata: {name: dept}
spec:
  parent: root
  capability: {cpu: '4'}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: a}
spec: {parent: dept}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: b}
spec: {parent: dept}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: one, namespace: default}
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
  queue: a
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: two, namespace: default}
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
  queue: b
