# Poll-mode threads on cores of their own, beside their network function and hugepages, with no interrupts.
apiVersion: v1
kind: Pod
metadata:
  name: router
  annotations:
    numafit.io/policy: single-numa-node
    numafit.io/smt: isolate
    numafit.io/interrupts: away
spec:
  schedulerName: numafit
  containers:
  - name: dpdk
    image: dpdk
    resources:
      limits: {cpu: 4, memory: 1Gi, hugepages-1Gi: 4Gi, intel.com/sriov: 1}
    volumeMounts:
    - {name: hugepages, mountPath: /dev/hugepages}
  volumes:
  - {name: hugepages, emptyDir: {medium: HugePages}}
