# A Prometheus rule file. Both schedulers export the fleet's state, hence `max`. Agents' series need the label `node`.
groups:
- name: numafit
  rules:
  - alert: NumafitNoLeader
    expr: absent(numafit_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No numafit scheduler leads, so the pods that name it stay Pending.
      description: Run `numafit doctor`, and read the schedulers' logs.
  - alert: NumafitSeveralLeaders
    expr: sum(numafit_leader) > 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} numafit schedulers lead at once, and may give a CPU twice."
      description: Look for a second installation, or a scheduler run with --no-leader-elect.
  - alert: NumafitWatchBroken
    expr: numafit_broken_watches > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The scheduler {{ $labels.instance }} may be missing changes in the cluster.
      description: Its log names the kind and the API server's answer.
  - alert: NumafitBindingsFailing
    expr: sum(rate(numafit_schedule_attempts_total{result="error"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The API server keeps refusing Bindings.
      description: The pods' PodScheduled condition has the cause. Check admission webhooks and the scheduler's rights.
  - alert: NumafitConfigRefused
    expr: min(numafit_config_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The scheduler refuses its configuration and keeps the last good one. It would not survive a restart.
      description: Its log names the field. Try the file with `numafit plan --config`.
  - alert: NumafitUnreadableObjects
    expr: max(numafit_unreadable_objects) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The scheduler cannot read {{ $value }} objects. An unreadable pod closes its node.
      description: "`numafit doctor` names each."
  - alert: NumafitPodsWaiting
    expr: max by (reason) (numafit_pending_pods{reason!="gated"} and on (instance) numafit_leader == 1) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: "{{ $value }} pods wait, for the reason {{ $labels.reason }}."
      description: Run `numafit explain` on one. The cluster autoscaler does not see refusals over topology.
  - alert: NumafitMispredictions
    expr: max(increase(numafit_mispredictions_total[1h])) > 3
    labels: {severity: info}
    annotations:
      summary: Kubelets place pods otherwise than numafit predicts.
      description: Pods that start together may swap CPUs, which is harmless. Otherwise look for another scheduler on the same nodes, and run `numafit doctor`.
  - alert: NumafitAgentsDown
    expr: max(numafit_agents_down) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes take no pinned pods, because their agents have no heartbeat."
      description: "`numafit doctor` names the nodes."
  - alert: NumafitAgentHalted
    expr: numafit_agent_halted == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The agent of {{ $labels.node }} does not enforce placements.
      description: "`numafit doctor` gives its reason."
  - alert: NumafitPlacementConflict
    expr: numafit_agent_conflicts > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} placements on {{ $labels.node }} are in conflict."
      description: "`numafit doctor` names the pods."
  - alert: NumafitPolicyNotMet
    expr: max(numafit_pods_with_unmet_policy) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A resize has broken the policy of {{ $value }} pods."
      description: "`numafit doctor` names them. Make them smaller, or recreate them."
  - alert: NumafitCgroupErrors
    expr: rate(numafit_agent_cgroup_errors_total[5m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The agent of {{ $labels.node }} keeps failing to set cgroups.
      description: Its log names each cgroup and the kernel's answer.
  - alert: NumafitDrift
    expr: increase(numafit_agent_drift_repaired_total[1h]) > 20
    labels: {severity: info}
    annotations:
      summary: Something on {{ $labels.node }} keeps changing the cgroups that the agent sets.
      description: Look for another program that writes cpusets or CPU quotas.
  - alert: NumafitSlowNriReplies
    expr: histogram_quantile(0.99, sum by (node, le) (rate(numafit_agent_nri_reply_seconds_bucket[10m]))) > 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The agent of {{ $labels.node }} is slow to answer the runtime, which drops it after 2 s.
      description: Raise the CPU request in the chart's agent.resources.
