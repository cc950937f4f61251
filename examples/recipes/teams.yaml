# Two teams each ask for all eight GPUs of a server.
apiVersion: v1
kind: Node
metadata: {name: dgx}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec: {weight: 3, capability: {nvidia.com/gpu: 7}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec: {weight: 1}
---
apiVersion: batch/v1
kind: Job
metadata: {name: vision}
spec:
  parallelism: 8
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: vision}
    spec:
      schedulerName: numafit
      restartPolicy: OnFailure
      containers:
      - {name: app, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: speech}
spec:
  parallelism: 8
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: speech}
    spec:
      schedulerName: numafit
      restartPolicy: OnFailure
      containers:
      - {name: app, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
