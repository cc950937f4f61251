# A database whose mesh sidecar has no limits. Each replica has its own cores, in a cell without the other.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
      annotations:
        numafit.io/policy: single-numa-node
        numafit.io/bind: cores  # a policy alone gives cores only to a Guaranteed pod
        numafit.io/apart: db
    spec:
      schedulerName: numafit
      initContainers:
      - name: istio-proxy  # as the mesh injects it
        image: istio/proxyv2
        restartPolicy: Always
        resources: {requests: {cpu: 100m, memory: 128Mi}}
      containers:
      - name: postgres
        image: postgres
        resources: {limits: {cpu: 4, memory: 16Gi}}
