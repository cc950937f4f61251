# For `numafit audit`: two nodes whose pods kube-scheduler placed, as their agents report and measure them.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: rack1}
spec:
  cells:
  - {id: 0, cpus: "0-7", memory: 64Gi}
  - {id: 1, cpus: "8-15", memory: 64Gi}
  kubelet: {cpuManagerPolicy: static, reservedSystemCPUs: "0"}
status:
  pods:
    postgres-uid: {name: postgres-0, containers: {db: {cpus: "5-10", exclusive: true}}}
---
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: rack2}
spec:
  cells:
  - {id: 0, cpus: "0-7", memory: 64Gi}
  - {id: 1, cpus: "8-15", memory: 64Gi}
  kubelet: {cpuManagerPolicy: none, reservedSystemCPUs: "0"}
---
apiVersion: v1
kind: Pod
metadata:
  name: postgres-0
  uid: postgres-uid
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: postgres, uid: set-uid, controller: true}]
spec:
  nodeName: rack1
  containers:
  - {name: db, image: postgres, resources: {limits: {cpu: 6, memory: 32Gi}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: gateway}
spec:
  nodeName: rack2
  containers:
  - {name: proxy, image: envoy, resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1500m, memory: 1Gi}}}
status: {phase: Running}
---
apiVersion: numafit.io/v1alpha1
kind: NodeMeasurement
metadata: {name: rack1}
seconds: 5
pods:
- name: postgres-0
  containers: [{name: db, cpus: "5-10", cpuSeconds: 24, memory: {"0": 15000000000, "1": 14000000000}}]
---
apiVersion: numafit.io/v1alpha1
kind: NodeMeasurement
metadata: {name: rack2}
seconds: 5
pods:
- name: gateway
  throttledSeconds: 3.1
  throttledShare: 0.4
  containers: [{name: proxy, cpus: "0-15", cpuSeconds: 6.5, memory: {"0": 400000000}, ranOn: {"0": 6.5}}]
