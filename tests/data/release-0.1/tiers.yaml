actions: "enqueue, allocate, preempt, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
- plugins:
  - name: predicates
  - name: nodeorder
    arguments:
      leastrequested.weight: 10
  - name: binpack
    arguments:
      binpack.weight: 1
      binpack.cpu: 5
      binpack.memory: 1
  - name: numa-aware
    arguments:
      weight: 1
  - name: pci
    arguments:
      weight: 0
