image:
  repository: numafit  # built from the project's Dockerfile
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

logLevel: info

scheduler:
  replicas: 2
  names: [numafit]  # the spec.schedulerName values that it takes; the webhook sets the first
  config: ""  # a Volcano tiers file, for --set-file; empty is the built-in ranking
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  extraArgs: []
  extraEnv: []

agent:
  enabled: true
  publishNrt: false  # also publish a NodeResourceTopology; its CRD must be installed
  kubeletInsecureTLS: false
  paths:  # on the node
    cgroups: /sys/fs/cgroup
    kubelet: /var/lib/kubelet
    nri: /run/nri
    state: /var/lib/numafit
  hostNetwork: false
  seLinuxType: spc_t
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  nodeSelector: {}
  tolerations:
  - operator: Exists
  extraArgs: []
  extraEnv: []

webhook:
  enabled: false  # send annotated pods that name no scheduler to numafit
  namespaceSelector: {}  # kube-system and numafit's own namespace are always left out
  requirePlugin: false  # make every strict pod require the agent's NRI plugin, whatever its node reports
  timeoutSeconds: 3
  url: ""  # for an API server that cannot reach Services, such as https://192.0.2.7:9722/mutate
  annotations: {}

extender:
  enabled: false  # leave annotated pods with kube-scheduler, which calls numafit; turns the webhook on
  clusterIP: ""  # kube-scheduler has no cluster DNS, so choose a free address of the Service range
  ipFamily: IPv4
  weight: 10  # of numafit's scores among kube-scheduler's
  certificates: /etc/kubernetes/numafit  # where kube-scheduler will find the Secret numafit-extender-client

tls:
  secretName: ""  # your own tls.crt, tls.key and ca.crt; by default the chart makes them
  caBundle: ""  # with secretName, the authority that the API server is to trust, as PEM
  extraIPs: []
  extraNames: []

admissionPolicies:
  enabled: true
  foreignResults:  # ACK's cpuset and Koordinator's resource-status, which count as held CPUs
    enabled: true
    writers:
    - system:kube-scheduler
    - system:serviceaccount:koordinator-system:koord-scheduler

monitoring:
  serviceMonitor: false
  prometheusRule: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # for all three, such as the one that your Prometheus selects
