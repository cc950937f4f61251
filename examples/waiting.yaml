# Beside the pods of workloads.yaml, a node still has ten CPUs free, but no cell has.
apiVersion: v1
kind: Pod
metadata:
  name: encoder
  annotations: {numafit.io/policy: single-numa-node}
spec:
  schedulerName: numafit
  containers:
  - name: ffmpeg
    image: encoder
    resources:
      limits: {cpu: 10, memory: 8Gi}
