# Each tier only breaks the ties of the one before. Without this line all scores are added up, as in Volcano.
ranking: ordered
actions: enqueue, allocate, preempt
tiers:
- plugins:
  - name: priority
  - name: gang
  - name: predicates
  - name: numa-aware
- plugins:
  - name: nodeorder  # only the pod's own preferred terms
    arguments: {leastrequested.weight: 0, balancedresource.weight: 0, imagelocality.weight: 0}
- plugins:
  - name: pci
- plugins:
  - name: fragmentation
- plugins:
  - name: bestfit
