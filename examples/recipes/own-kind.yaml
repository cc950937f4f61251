apiVersion: numafit.io/v1alpha1
kind: WorkloadKind
metadata: {name: rollouts}
spec:
  group: argoproj.io
  kind: Rollout
  podSets:
  - {template: spec.template, replicas: spec.replicas}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: shop}
spec:
  replicas: 2
  template:
    spec:
      containers:
      - {name: app, image: shop, resources: {limits: {cpu: 1, memory: 1Gi}}}
