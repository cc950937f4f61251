# values.schema.json lists the same keys. A template must do without any key that is newer than 0.1.0, because
# `helm upgrade --reuse-values` takes the defaults of the installed chart.
image:
  repository: numafit  # built from the project's Dockerfile
  tag: ""  # by default the chart's appVersion
  digest: ""  # sha256:..., which wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

logLevel: info

scheduler:
  replicas: 2
  names: [numafit]  # the spec.schedulerName values that it takes; the webhook sets the first
  config:  # a Volcano tiers file, as YAML or as text (--set-file); empty is the built-in ranking
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

agent:
  enabled: true
  publishNrt: false  # also publish a NodeResourceTopology; its CRD must be installed
  kubeletInsecureTLS: false
  grantNodesProxy: false  # for kubelets before 1.33 under a newer API server; it is a wide right, see Trust in the manual
  strictReservation: false  # keep the shared pool of a pin node off the reserved CPUs
  steerInterrupts: false  # let the agent write /proc/irq, for pods with numafit.io/interrupts
  nvidiaTopology: ""  # a file on GPU nodes with the output of `nvidia-smi topo -m`; its whole folder is mounted
  paths:  # on the node; presets/ has them for some distributions
    cgroups: /sys/fs/cgroup
    kubelet: /var/lib/kubelet  # its --root-dir
    devicePlugins: /var/lib/kubelet/device-plugins  # which does not move with --root-dir
    kubeletCerts: ""  # its --cert-dir, if it signs its own certificate and keeps that outside --root-dir
    nri: /run/nri
    state: /var/lib/numafit
  alsoHide: []  # more folders of --root-dir to hide from the agent, such as pki; each must exist on every node
  hostNetwork: false
  hostPID: false  # lets `numafit audit` see where the threads of unpinned pods run; the agent then sees every process
  seLinuxType: spc_t
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  nodeSelector: {}
  tolerations:
  - operator: Exists
  podLabels: {}
  podAnnotations: {}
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
  certManager:
    enabled: false  # let cert-manager make and renew them
    issuerRef: {}  # such as {kind: ClusterIssuer, name: internal}; by default an authority for numafit alone
  extraIPs: []
  extraNames: []

admissionPolicies:
  enabled: true
  uninstall: true  # refuse `helm uninstall` while a node has pinned pods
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
