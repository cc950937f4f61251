# Two CPUs of its own, and its memory, in one cell.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
  annotations: {numafit.io/policy: single-numa-node}
spec:
  schedulerName: numafit
  containers:
  - name: web
    image: nginx
    resources:
      limits: {cpu: 2, memory: 256Mi}
