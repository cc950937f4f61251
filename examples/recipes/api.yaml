apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 7
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api}
      annotations: {numafit.io/policy: single-numa-node}
    spec:
      schedulerName: numafit
      containers:
      - {name: app, image: api, resources: {limits: {cpu: 6, memory: 8Gi}}}
