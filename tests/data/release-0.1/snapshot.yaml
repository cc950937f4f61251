apiVersion: v1
kind: List
items:
- metadata:
    name: anywhere
    namespace: default
    uid: "844d7f24-e6a7-48f3-b50f-73d4029aaf42"
    resourceVersion: "245"
    creationTimestamp: "2026-12-26T20:46:12Z"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: 500m
          memory: 64Mi
        requests:
          cpu: 500m
          memory: 64Mi
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
  apiVersion: v1
  kind: Pod
- metadata:
    name: cache
    namespace: default
    uid: "314360ab-c6a0-47de-887a-21e97c75e363"
    resourceVersion: "237"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/bind: cache
      numafit.io/placement: "{\"version\":1,\"uid\":\"314360ab-c6a0-47de-887a-21e97c75e363\",\"node\":\"typed\",\"cells\":[0],\"containers\":{\"app\":{\"cpus\":\"4-7\",\"exclusive\":false,\"mems\":\"\"}},\"mode\":\"pin\",\"charges\":{\"0\":{\"memory\":67108864}}}"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "2"
          memory: 64Mi
        requests:
          cpu: "2"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: typed
    nodeName: typed
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'True'
  apiVersion: v1
  kind: Pod
- metadata:
    name: cell
    namespace: default
    uid: dc8f1237-2fa8-4dcf-886a-d129e1912592
    resourceVersion: "229"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/bind: cell
      numafit.io/placement: "{\"version\":1,\"uid\":\"dc8f1237-2fa8-4dcf-886a-d129e1912592\",\"node\":\"node-a\",\"cells\":[0],\"containers\":{\"app\":{\"cpus\":\"0,7\",\"exclusive\":false,\"mems\":\"\",\"followsPool\":true}},\"mode\":\"pin\",\"charges\":{\"0\":{\"memory\":67108864}},\"pool\":{\"0\":1000}}"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "1"
          memory: 64Mi
        requests:
          cpu: "1"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    nodeName: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: 'True'
    containerStatuses:
    - name: app
  apiVersion: v1
  kind: Pod
- metadata:
    name: exclusive
    namespace: default
    uid: "5b329015-c478-4631-bf88-aa4b2ea9b331"
    resourceVersion: "223"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      cpuset: "{\"app\":{\"0\":{\"elems\":{\"5\":{},\"6\":{}}}}}"
      cpuset-scheduler: 'true'
      numafit.io/placement: "{\"version\":1,\"uid\":\"5b329015-c478-4631-bf88-aa4b2ea9b331\",\"node\":\"node-a\",\"cells\":[0],\"containers\":{\"app\":{\"cpus\":\"5-6\",\"exclusive\":true,\"mems\":\"\"}},\"mode\":\"pin\",\"charges\":{\"0\":{\"cpu\":2000,\"memory\":67108864}}}"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "2"
          memory: 64Mi
        requests:
          cpu: "2"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    nodeName: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: 'True'
    containerStatuses:
    - name: app
  apiVersion: v1
  kind: Pod
- metadata:
    name: next
    namespace: default
    uid: "07bd818d-5525-4a73-a8fb-6e9d27580f6f"
    resourceVersion: "242"
    creationTimestamp: "2026-12-26T20:46:12Z"
    annotations:
      numafit.io/policy: single-numa-node
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "3"
          memory: 64Mi
        requests:
          cpu: "3"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
  apiVersion: v1
  kind: Pod
- metadata:
    name: next-predicted
    namespace: default
    uid: e74ec350-3494-4ee6-ac3a-8dccecc3c260
    resourceVersion: "244"
    creationTimestamp: "2026-12-26T20:46:12Z"
    annotations:
      numafit.io/policy: single-numa-node
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "4"
          memory: 64Mi
          nvidia.com/gpu: "1"
        requests:
          cpu: "4"
          memory: 64Mi
          nvidia.com/gpu: "1"
    nodeSelector:
      kubernetes.io/hostname: predict
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
  apiVersion: v1
  kind: Pod
- metadata:
    name: plain
    namespace: default
    uid: "24c70d61-2de5-4fe8-97de-9d53281dbaa7"
    resourceVersion: "213"
    creationTimestamp: "2026-12-26T20:46:10Z"
    annotations:
      numafit.io/placement: "{\"version\":1,\"uid\":\"24c70d61-2de5-4fe8-97de-9d53281dbaa7\",\"node\":\"node-a\",\"cells\":[],\"containers\":{\"app\":{\"cpus\":\"\",\"exclusive\":false,\"mems\":\"\"}},\"mode\":\"pin\"}"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "1"
          memory: 64Mi
        requests:
          cpu: "1"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    nodeName: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: 'True'
    containerStatuses:
    - name: app
  apiVersion: v1
  kind: Pod
- metadata:
    name: predicted
    namespace: default
    uid: "24cb94f6-1399-4e58-8134-1eba11308c3f"
    resourceVersion: "231"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/placement: "{\"version\":1,\"uid\":\"24cb94f6-1399-4e58-8134-1eba11308c3f\",\"node\":\"predict\",\"cells\":[0],\"containers\":{\"proxy\":{\"cpus\":\"1\",\"exclusive\":true,\"mems\":\"0\",\"memory\":[{\"resource\":\"memory\",\"bytes\":67108864,\"cells\":[0]}]},\"app\":{\"cpus\":\"2-3\",\"exclusive\":true,\"mems\":\"0\",\"memory\":[{\"resource\":\"memory\",\"bytes\":1073741824,\"cells\":[0]}],\"devices\":{\"nvidia.com/gpu\":[\"gpu0\"]}}},\"initContainers\":{\"setup\":{\"cpus\":\"1-3\",\"exclusive\":true,\"mems\":\"0\",\"memory\":[{\"resource\":\"memory\",\"bytes\":0,\"cells\":[0]}]}},\"mode\":\"predict\",\"charges\":{\"0\":{\"cpu\":3000,\"memory\":1140850688,\"nvidia.com/gpu\":1}}}"
      numafit.io/policy: single-numa-node
  spec:
    initContainers:
    - name: setup
      image: app
      resources:
        limits:
          cpu: "3"
          memory: 64Mi
        requests:
          cpu: "3"
          memory: 64Mi
    - name: proxy
      image: app
      resources:
        limits:
          cpu: "1"
          memory: 64Mi
        requests:
          cpu: "1"
          memory: 64Mi
      restartPolicy: Always
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "2"
          memory: 1Gi
          nvidia.com/gpu: "1"
        requests:
          cpu: "2"
          memory: 1Gi
          nvidia.com/gpu: "1"
    nodeSelector:
      kubernetes.io/hostname: predict
    nodeName: predict
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'True'
  apiVersion: v1
  kind: Pod
- metadata:
    name: shareable
    namespace: default
    uid: f1316248-c751-4f8d-bf4a-22431ba13dc9
    resourceVersion: "234"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/bind: cores
      numafit.io/placement: "{\"version\":1,\"uid\":\"f1316248-c751-4f8d-bf4a-22431ba13dc9\",\"node\":\"typed\",\"cells\":[0],\"containers\":{\"app\":{\"cpus\":\"0-1\",\"exclusive\":false,\"mems\":\"\"}},\"mode\":\"pin\",\"charges\":{\"0\":{\"memory\":67108864}}}"
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "2"
          memory: 64Mi
        requests:
          cpu: "1"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: typed
    nodeName: typed
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'True'
  apiVersion: v1
  kind: Pod
- metadata:
    name: strict
    namespace: default
    uid: "6315eaad-9e95-40ad-a7f6-01e70ac94462"
    resourceVersion: "218"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/placement: "{\"version\":1,\"uid\":\"6315eaad-9e95-40ad-a7f6-01e70ac94462\",\"node\":\"node-a\",\"cells\":[0],\"containers\":{\"app\":{\"cpus\":\"1-4\",\"exclusive\":true,\"mems\":\"0\"}},\"mode\":\"pin\",\"charges\":{\"0\":{\"cpu\":4000,\"memory\":67108864}}}"
      numafit.io/policy: single-numa-node
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "4"
          memory: 64Mi
        requests:
          cpu: "4"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    nodeName: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: 'True'
    containerStatuses:
    - name: app
  apiVersion: v1
  kind: Pod
- metadata:
    name: too-wide
    namespace: default
    uid: "3992cad5-2626-4e06-a8d8-c9e5f0db2455"
    resourceVersion: "243"
    creationTimestamp: "2026-12-26T20:46:12Z"
    annotations:
      numafit.io/policy: single-numa-node
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "7"
          memory: 64Mi
        requests:
          cpu: "7"
          memory: 64Mi
    nodeSelector:
      kubernetes.io/hostname: node-a
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
  apiVersion: v1
  kind: Pod
- metadata:
    name: whole-cores
    namespace: default
    uid: f05cf854-f29d-45c9-aaf8-a42a2faff767
    resourceVersion: "240"
    creationTimestamp: "2026-12-26T20:46:11Z"
    annotations:
      numafit.io/bind: cores
      numafit.io/placement: "{\"version\":1,\"uid\":\"f05cf854-f29d-45c9-aaf8-a42a2faff767\",\"node\":\"typed\",\"cells\":[1],\"containers\":{\"app\":{\"cpus\":\"8-11\",\"exclusive\":true,\"mems\":\"\",\"devices\":{\"nvidia.com/gpu\":[\"gpu0\"]}}},\"mode\":\"pin\",\"charges\":{\"1\":{\"cpu\":4000,\"memory\":67108864,\"nvidia.com/gpu\":1}}}"
      numafit.io/smt: full
  spec:
    containers:
    - name: app
      image: app
      resources:
        limits:
          cpu: "4"
          memory: 64Mi
          nvidia.com/gpu: "1"
        requests:
          cpu: "4"
          memory: 64Mi
          nvidia.com/gpu: "1"
    nodeSelector:
      kubernetes.io/hostname: typed
    nodeName: typed
    schedulerName: numafit
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'True'
  apiVersion: v1
  kind: Pod
- metadata:
    name: node-a
    uid: "7ff7a93b-141f-4160-8fd9-7606be28cb78"
    resourceVersion: "202"
    creationTimestamp: "2026-12-26T20:46:00Z"
    labels:
      kubernetes.io/hostname: node-a
  spec: {}
  status:
    allocatable:
      cpu: "14"
      memory: 32Gi
      pods: "110"
    nodeInfo:
      bootID: ""
  apiVersion: v1
  kind: Node
- metadata:
    name: predict
    uid: "7188a668-70eb-4639-9fb8-70b9ea9319d9"
    resourceVersion: "203"
    creationTimestamp: "2026-12-26T20:46:00Z"
    labels:
      kubernetes.io/hostname: predict
  spec: {}
  status:
    allocatable:
      cpu: "16"
      memory: 32Gi
      nvidia.com/gpu: "2"
      pods: "110"
    nodeInfo:
      bootID: ""
  apiVersion: v1
  kind: Node
- metadata:
    name: typed
    uid: b1064e7f-0db8-49b7-b33b-0496169e44db
    resourceVersion: "204"
    creationTimestamp: "2026-12-26T20:46:00Z"
    labels:
      kubernetes.io/hostname: typed
  spec: {}
  status:
    allocatable:
      cpu: "16"
      memory: 32Gi
      nvidia.com/gpu: "2"
      pods: "110"
    nodeInfo:
      bootID: ""
  apiVersion: v1
  kind: Node
- metadata:
    name: system-cluster-critical
    uid: "83b7ad85-9ab1-4eea-8297-e19efe83de1c"
    resourceVersion: "64"
    creationTimestamp: "2026-12-26T20:45:58Z"
  value: 2000000000
  preemptionPolicy: PreemptLowerPriority
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
- metadata:
    name: system-node-critical
    uid: b2a5a89c-3bbf-46ac-bb06-39e55dcba69e
    resourceVersion: "63"
    creationTimestamp: "2026-12-26T20:45:58Z"
  value: 2000001000
  preemptionPolicy: PreemptLowerPriority
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
- metadata:
    name: default
    uid: "920c8a30-aa10-4df1-a7ee-fab9935f9f80"
    resourceVersion: "33"
    creationTimestamp: "2026-12-26T20:45:57Z"
    labels:
      kubernetes.io/metadata.name: default
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-node-lease
    uid: "4996a38d-6d56-4619-ba18-8a3828cdc5b8"
    resourceVersion: "35"
    creationTimestamp: "2026-12-26T20:45:57Z"
    labels:
      kubernetes.io/metadata.name: kube-node-lease
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-public
    uid: c701d02f-a28f-4f5b-944b-57d3fc925d83
    resourceVersion: "26"
    creationTimestamp: "2026-12-26T20:45:57Z"
    labels:
      kubernetes.io/metadata.name: kube-public
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-system
    uid: "55c0e2bd-925c-434c-9c62-da5e5746c13b"
    resourceVersion: "19"
    creationTimestamp: "2026-12-26T20:45:57Z"
    labels:
      kubernetes.io/metadata.name: kube-system
  apiVersion: v1
  kind: Namespace
- apiVersion: numafit.io/v1alpha1
  kind: NodeTopology
  metadata:
    creationTimestamp: "2026-12-26T20:46:10Z"
    name: node-a
    ownerReferences:
    - kind: Node
      name: node-a
      uid: "7ff7a93b-141f-4160-8fd9-7606be28cb78"
    resourceVersion: "228"
    uid: "1fa6b488-ac25-4048-92fc-5ef5bd01da1f"
  spec:
    cells:
    - cpus: "0-7"
      distances:
        "0": 10
        "1": 21
      hugepages:
        2Mi: 0
      id: 0
      memory: 16Gi
    - cpus: "8-15"
      distances:
        "0": 21
        "1": 10
      hugepages:
        2Mi: 0
      id: 1
      memory: 16Gi
    cores:
    - "0"
    - "1"
    - "2"
    - "3"
    - "4"
    - "5"
    - "6"
    - "7"
    - "8"
    - "9"
    - "10"
    - "11"
    - "12"
    - "13"
    - "14"
    - "15"
    devices:
    - cells:
      - 1
      id: nic0
      resource: example.com/nic
    kubelet:
      evictionHard:
        memory.available: 100Mi
      reservedSystemCPUs: "0,8"
    sockets:
    - "0-7"
    - "8-15"
  status:
    agent:
      enforcement: nri
      halted: ""
      version: "0.1.0"
      warnings: []
    bootId: first-boot
    pods:
      "24c70d61-2de5-4fe8-97de-9d53281dbaa7":
        containers: {}
        name: plain
        namespace: default
      "5b329015-c478-4631-bf88-aa4b2ea9b331":
        containers:
          app:
            cpus: "5-6"
            exclusive: true
            mems: ""
        name: exclusive
        namespace: default
      "6315eaad-9e95-40ad-a7f6-01e70ac94462":
        containers:
          app:
            cpus: "1-4"
            exclusive: true
            mems: "0"
        name: strict
        namespace: default
      dc8f1237-2fa8-4dcf-886a-d129e1912592:
        containers:
          app:
            cpus: "0,7"
            exclusive: false
            followsPool: true
            mems: ""
        name: cell
        namespace: default
- apiVersion: numafit.io/v1alpha1
  kind: NodeTopology
  metadata:
    creationTimestamp: "2026-12-26T20:46:02Z"
    name: predict
    resourceVersion: "205"
    uid: "4fda231f-59d1-484a-929f-ec075da8c73e"
  spec:
    cells:
    - cpus: "0-7"
      id: 0
      memory: 16Gi
    - cpus: "8-15"
      id: 1
      memory: 16Gi
    devices:
    - cells:
      - 0
      id: gpu0
      resource: nvidia.com/gpu
    - cells:
      - 1
      id: gpu1
      resource: nvidia.com/gpu
    kubelet:
      cpuManagerPolicy: static
      memoryManagerPolicy: Static
      reservedMemory:
      - limits:
          memory: 100Mi
        numaNode: 0
      reservedSystemCPUs: "0"
      topologyManagerPolicy: single-numa-node
- apiVersion: numafit.io/v1alpha1
  kind: NodeTopology
  metadata:
    creationTimestamp: "2026-12-26T20:46:02Z"
    name: typed
    resourceVersion: "206"
    uid: "997d7c01-b65f-49a2-9b9f-851afe07617d"
  spec:
    cells:
    - cpus: "0-7"
      id: 0
      memory: 16Gi
    - cpus: "8-15"
      id: 1
      memory: 16Gi
    cores:
    - "0-1"
    - "2-3"
    - "4-5"
    - "6-7"
    - "8-9"
    - "10-11"
    - "12-13"
    - "14-15"
    devices:
    - cells:
      - 1
      id: gpu0
      resource: nvidia.com/gpu
    - cells:
      - 1
      id: gpu1
      resource: nvidia.com/gpu
    kubelet: {}
    l3:
    - "0-3"
    - "4-7"
    - "8-11"
    - "12-15"
