# A service lends its cores while it is idle, and a job borrows them.
apiVersion: v1
kind: Pod
metadata:
  name: search
  annotations: {numafit.io/policy: single-numa-node, numafit.io/lend: idle}
spec:
  schedulerName: numafit
  containers:
  - name: app
    image: search
    resources: {limits: {cpu: 8, memory: 16Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: reindex}
spec:
  template:
    metadata:
      annotations: {numafit.io/bind: borrow}
    spec:
      schedulerName: numafit
      restartPolicy: OnFailure
      containers:
      - {name: app, image: indexer}  # no requests or limits: a borrower is BestEffort
