# A pin node for the recipes: two cells of 8 cores with two threads each, hugepages, and network functions in cell 1.
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: pinning}
spec:
  cells:
  - {id: 0, cpus: "0-7,16-23", memory: 64Gi, hugepages: {1Gi: 8}}
  - {id: 1, cpus: "8-15,24-31", memory: 64Gi, hugepages: {1Gi: 8}}
  cores: ["0,16", "1,17", "2,18", "3,19", "4,20", "5,21", "6,22", "7,23",
          "8,24", "9,25", "10,26", "11,27", "12,28", "13,29", "14,30", "15,31"]
  devices:
  - {resource: intel.com/sriov, id: "0000:af:02.0", cells: [1]}
  - {resource: intel.com/sriov, id: "0000:af:02.1", cells: [1]}
  kubelet: {reservedSystemCPUs: "0,16"}
