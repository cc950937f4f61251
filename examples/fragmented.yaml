# One node whose free CPUs are split over both cells, and a pod that needs a whole one.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: server}
spec:
  cells:
  - {id: 0, cpus: 0-7, memory: 32Gi}
  - {id: 1, cpus: 8-15, memory: 32Gi}
  kubelet: {reservedSystemCPUs: "0,8"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  ownerReferences: [{kind: ReplicaSet, name: web, controller: true}]
  annotations:
    numafit.io/policy: single-numa-node
    numafit.io/placement: '{"version": 1, "mode": "pin", "containers": {"app": {"cpus": "1-2", "exclusive": true}}}'
spec:
  nodeName: server
  containers: [{name: app, image: web, resources: {limits: {cpu: 2, memory: 1Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  annotations:
    numafit.io/policy: single-numa-node
    numafit.io/placement: '{"version": 1, "mode": "pin", "containers": {"app": {"cpus": "9-12", "exclusive": true}}}'
spec:
  nodeName: server
  containers: [{name: app, image: db, resources: {limits: {cpu: 4, memory: 8Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations: {numafit.io/policy: single-numa-node}
spec:
  containers: [{name: app, image: trainer, resources: {limits: {cpu: 7, memory: 16Gi}}}]
