# Two racks under one spine, and a job whose three workers must share a rack.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: a1}, status: &size {allocatable: {cpu: 8, memory: 32Gi, pods: 110}}}
- {apiVersion: v1, kind: Node, metadata: {name: a2}, status: *size}
- {apiVersion: v1, kind: Node, metadata: {name: b1, labels: {rack: b}}, status: *size}
- {apiVersion: v1, kind: Node, metadata: {name: b2, labels: {rack: b}}, status: *size}
- {apiVersion: v1, kind: Node, metadata: {name: b3, labels: {rack: b}}, status: *size}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-a}
spec:
  tier: 1
  tierName: rack
  members:
  - {type: Node, selector: {regexMatch: {pattern: "^a[0-9]+$"}}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-b}
spec:
  tier: 1
  tierName: rack
  members:
  - {type: Node, selector: {labelMatch: {matchLabels: {rack: b}}}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: spine}
spec:
  tier: 2
  tierName: spine
  members:
  - {type: HyperNode, selector: {exactMatch: {name: rack-a}}}
  - {type: HyperNode, selector: {exactMatch: {name: rack-b}}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  networkTopology: {mode: hard, highestTierName: rack}
  tasks:
  - name: worker
    replicas: 3
    template:
      spec:
        containers:
        - {name: app, image: trainer, resources: {limits: {cpu: 8, memory: 16Gi}}}
