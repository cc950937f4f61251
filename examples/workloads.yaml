# Limits without requests make a pod Guaranteed.

# Eight CPUs of its own, as whole cores, in one cell with its memory.
apiVersion: v1
kind: Pod
metadata:
  name: database
  annotations: {numafit.io/policy: single-numa-node, numafit.io/smt: full}
spec:
  schedulerName: numafit
  containers:
  - name: postgres
    image: postgres
    resources:
      limits: {cpu: 8, memory: 40Gi}
---
# Its CPUs and memory go to the cell of its GPU.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations: {numafit.io/policy: single-numa-node}
spec:
  schedulerName: numafit
  containers:
  - name: torch
    image: trainer
    resources:
      limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
# Volcano's Job and its policy, unchanged: both workers start, or neither.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: solver}
spec:
  schedulerName: volcano
  minAvailable: 2
  tasks:
  - name: worker
    replicas: 2
    template:
      metadata:
        annotations: {volcano.sh/numa-topology-policy: single-numa-node}
      spec:
        containers:
        - name: solver
          image: solver
          resources:
            limits: {cpu: 5, memory: 16Gi}
---
# ACK's annotations, unchanged: a whole L3 group to burst in, which other such pods may share.
apiVersion: v1
kind: Pod
metadata:
  name: search
  annotations: {cpuset-scheduler: "true", cpu-policy: static-burst}
spec:
  containers:
  - name: search
    image: search
    resources:
      requests: {cpu: 2, memory: 8Gi}
      limits: {cpu: 8, memory: 8Gi}
---
# Four CPUs of its own for each replica, in as few cells and L3 groups as can be.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {numafit.io/bind: cores}
    spec:
      schedulerName: numafit
      containers:
      - name: nginx
        image: nginx
        resources:
          limits: {cpu: 4, memory: 4Gi}
---
# No annotation: it runs on whichever CPUs are nobody's own.
apiVersion: v1
kind: Pod
metadata: {name: logs}
spec:
  schedulerName: numafit
  containers:
  - name: shipper
    image: shipper
    resources:
      requests: {cpu: 250m, memory: 256Mi}
